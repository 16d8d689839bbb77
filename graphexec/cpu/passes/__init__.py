"""Passes over the lowered steps."""
