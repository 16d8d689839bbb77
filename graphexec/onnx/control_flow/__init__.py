"""Models that cannot be traced whole: control flow, and shapes that depend on data."""
