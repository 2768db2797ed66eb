"""Calibration, the spectral basis and colour, in NumPy alone."""
