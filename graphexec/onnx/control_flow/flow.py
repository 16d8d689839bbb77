"""Which nodes of a model can be traced together, and where data decides what comes next."""

from graphexec.onnx.file.document import Body, Node
from graphexec.onnx.file.schema import STRING
from graphexec.onnx.operators import OPERATORS

_READS_ONLY_SHAPE = frozenset({"Shape", "Size"})
_GIVES_NO_TEXT = _READS_ONLY_SHAPE | {"Equal", "RegexFullMatch", "SequenceLength"}


class Flow:
    """The analysis of a body and its subgraphs."""

    def __init__(self, body: Body, texts: set[str]) -> None:
        """`texts` are the inputs that hold strings."""
        self.producers: dict[str, Node] = {}
        self.data: set[str] = set()  # values that constants and sizes do not decide
        self.on_host: set[Node] = set()
        self._texts = set(texts)
        self.is_one_segment = self._visit(body) and not texts

    def awaited(self, node: Node) -> list[str]:
        """The inputs that must be known to trace `node`, but depend on data."""
        positions = OPERATORS[node.operator].known_inputs
        if not positions:
            return []
        return [name for position, name in enumerate(node.inputs) if position in positions and name in self.data]

    def _visit(self, body: Body) -> bool:
        """Whether the body can be traced whole."""
        self.producers |= body.producers
        self.data.update(body.inputs)
        whole = True
        for node in body.nodes:
            operator = OPERATORS[node.operator]
            reads_text = not self._texts.isdisjoint(node.reads)
            on_host = operator.on_host or reads_text
            sources = node.inputs
            for subgraph in node.subgraphs.values():
                self._texts.update(subgraph.inputs if reads_text else ())
                on_host |= not self._visit(subgraph) or bool(self.awaited(node))
                on_host |= not all(output.is_tensor for output in subgraph.declared_outputs)
                sources = sources + subgraph.outputs
            if _gives_text(node, reads_text or not self._texts.isdisjoint(sources)):
                self._texts.update(filter(None, node.outputs))
                on_host = True
            if on_host:
                self.on_host.add(node)
            reads_data = node.op_type not in _READS_ONLY_SHAPE and not self.data.isdisjoint(sources)
            if on_host or operator.draws or reads_data:
                self.data.update(filter(None, node.outputs))
            whole &= not (on_host or self.awaited(node))
        return whole


def _gives_text(node: Node, reads_text: bool) -> bool:
    if gives_text := OPERATORS[node.operator].gives_text:
        return gives_text(node, reads_text)
    if node.op_type == "Cast":
        return node.attributes.get("to") == STRING
    if node.op_type in ("Constant", "ConstantOfShape"):
        return getattr(node.attributes.get("value"), "dtype", None) == "O"
    return reads_text and node.op_type not in _GIVES_NO_TEXT
