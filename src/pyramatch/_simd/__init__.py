"""Compilation with Numba, and portable SIMD primitives."""
