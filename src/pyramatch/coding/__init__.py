"""Coders, which map descriptors to sparse codes over a dictionary."""
