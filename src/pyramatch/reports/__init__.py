"""The HTML report of an evaluation, and plots of what a model has learned."""
