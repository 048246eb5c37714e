"""What crosses the wire between `apportion serve`, its agents and its clients."""
