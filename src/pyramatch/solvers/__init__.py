"""Numerical solvers for SVMs, kernel weights and probability calibration."""
