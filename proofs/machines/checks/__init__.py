"""What the machines check, from the events alone."""
