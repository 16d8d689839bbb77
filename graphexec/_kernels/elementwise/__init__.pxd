"""The interpreter of elementwise chains, and copies."""
