"""Runs that feed outputs back as inputs: KV caches, which grow in place, and recurrent states."""
