"""Five multiple-instance heads over one shared encoder."""
