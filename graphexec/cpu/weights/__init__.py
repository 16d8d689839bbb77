"""Packing constants for the kernels, and the memory that holds them."""
