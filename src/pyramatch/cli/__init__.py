"""The command line, which parses arguments, calls the library and prints.

The commands import the library lazily, so that help and usage errors load neither NumPy nor Numba.
"""
