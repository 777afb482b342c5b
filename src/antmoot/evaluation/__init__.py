"""Benchmarks, grading, and statistical comparison of strategies."""
