"""Reductions, orderings, indexing and random numbers."""
