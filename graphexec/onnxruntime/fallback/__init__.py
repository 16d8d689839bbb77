"""The parts of onnxruntime's tools that libraries need to run a model, for where the real package is absent."""
