"""Which pods start together, in what roles and how close, by their markers and owners."""
