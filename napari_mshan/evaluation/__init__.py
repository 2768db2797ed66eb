"""Metrics, intervals, plots and the run's report."""
