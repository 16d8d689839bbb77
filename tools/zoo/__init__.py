"""The benchmark's models, built on demand into a cache, and the inputs that they are timed on."""
