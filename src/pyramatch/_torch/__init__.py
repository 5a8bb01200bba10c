"""PyTorch implementations of the compiled functions, for running on a GPU."""
