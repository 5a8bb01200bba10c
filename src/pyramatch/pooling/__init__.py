"""Aggregation of codes over the cells of a spatial pyramid."""
