"""Published aggregators to compare with."""
