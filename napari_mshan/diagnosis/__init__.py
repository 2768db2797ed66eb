"""A slide and a model become a result."""
