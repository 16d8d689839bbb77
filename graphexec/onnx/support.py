"""Finds all that a model needs and graphexec lacks, when it is loaded."""

from graphexec.errors import UnsupportedError
from graphexec.onnx.file.document import Document
from graphexec.onnx.operators import OPERATORS


def require_support(document: Document) -> None:
    missing = set()
    nodes = list(document.body.all_nodes())
    bodies = [document.body, *(body for node in nodes for body in node.subgraphs.values())]
    read = {name for node in nodes for name in node.inputs}.union(*(body.outputs for body in bodies))
    for node in nodes:
        if node.operator not in OPERATORS:
            missing.add(node.operator)
        else:
            OPERATORS[node.operator].check_attributes(node)
            missing |= {f"{node.operator} with {name}" for name in OPERATORS[node.operator].unsupported(node, read)}
    if missing:
        raise UnsupportedError(
            f"the model uses operators that are not supported: {', '.join(map(repr, sorted(missing)))}"
        )
