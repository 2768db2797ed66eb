"""A pixel classifier that learns from a few painted strokes."""
