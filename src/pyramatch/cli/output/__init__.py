"""The formatting and printing of results and diagnostics."""
