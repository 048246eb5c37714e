"""Jobs, nodes and reasons as callers see them."""
