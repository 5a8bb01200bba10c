"""Additive kernels, the distances that they induce, and the matrices that they read."""
