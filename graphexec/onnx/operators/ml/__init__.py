"""Classical machine learning: the domain ai.onnx.ml, and the text operators that come with it.

Converters see no strings. A node's `tables` name what its first input is matched against `keys`, and what its first
output is picked from `values`. Where those are strings, onnx/interning.py replaces them by integers.
"""

from graphexec.onnx.operators.ml import features, linear, maps, svm, text, trees  # noqa: F401
