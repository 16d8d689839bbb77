"""Checks, run by hand, that real libraries and exporters work on graphexec as they do on ONNX Runtime."""
