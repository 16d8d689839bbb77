"""Seeded fuzzers. Each has a function `check(seed)`, which raises if graphexec is at fault."""
