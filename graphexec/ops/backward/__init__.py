"""Gradients: each op's VJP, and the ops that run convolution, pooling and RNNs backwards."""
