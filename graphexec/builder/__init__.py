"""Graphs that users write: building, differentiating and compiling them."""
