"""Local descriptors of images, computed on regular grids of patches."""
