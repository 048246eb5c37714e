"""`verify`, with each counterexample replayed."""
