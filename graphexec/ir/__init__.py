"""The graph: symbolic sizes, constants, ops, values and nodes."""
