"""Classifiers on normalized features."""
