"""Gradients that have kernels of their own."""
