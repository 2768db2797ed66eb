"""Splits, the cache and the one training loop."""
