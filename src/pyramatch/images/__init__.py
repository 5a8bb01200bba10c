"""Image decoding, intensity normalization and resizing."""
