"""Convolution other than by im2col, and pooling."""
