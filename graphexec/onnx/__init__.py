"""ONNX models: reading, running and writing them. All opset quirks end here."""

from graphexec.onnx.loading import load, read

__all__ = ["load", "read"]
