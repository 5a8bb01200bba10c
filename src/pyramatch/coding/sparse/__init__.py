"""Sparse coding by the lasso and by orthogonal matching pursuit (OMP).

Both solvers select atoms with `correlations`, and maintain the selected ones with `active_set`.
"""
