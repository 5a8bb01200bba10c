"""Fitting a model to labeled images."""
