"""Elementwise chains: their instructions, their operands, and their use as post-ops."""
