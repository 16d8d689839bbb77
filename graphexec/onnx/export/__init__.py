"""Writing graphs as ONNX files."""
