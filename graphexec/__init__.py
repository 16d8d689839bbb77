"""A fast neural-network runtime."""

from graphexec.errors import Error

__all__ = ["Error"]
