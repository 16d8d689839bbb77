"""In place of `onnxruntime.transformers`."""
