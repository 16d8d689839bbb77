"""The lowerings: each picks a kernel for an op, and fills in its arguments."""
