"""Metrics, intervals, figures and the run's report."""
