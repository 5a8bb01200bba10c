"""The tables of the papers, and the runner that reproduces them."""
