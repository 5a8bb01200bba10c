"""Labeled images: directory layouts, label files and in-memory labels."""
