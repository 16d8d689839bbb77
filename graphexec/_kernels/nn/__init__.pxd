"""Attention, norms, RNNs and resampling."""
