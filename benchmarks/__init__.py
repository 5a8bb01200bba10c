"""Timings of each stage and of the pipeline against baselines. See docs/performance.md."""
