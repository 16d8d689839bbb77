"""The functions of NumPy and PyTorch that are spelt in the ops."""
