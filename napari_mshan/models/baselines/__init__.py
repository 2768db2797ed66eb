"""Five published aggregators to compare with."""
