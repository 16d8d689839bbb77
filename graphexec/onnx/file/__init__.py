"""Reading ONNX files into plain records."""
