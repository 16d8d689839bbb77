"""The results of a graph that are not computed here: sizes, and views of an input or of memory that results share.

They stay views, since the code after a graph break may write through them.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from graphexec.errors import UnsupportedError

# From the graph's arguments and the tensors that were computed, one of its results
Maker = Callable[[Sequence[Any], Sequence[torch.Tensor]], Any]


def example(node: fx.Node) -> Any:
    """The fake tensor or the symbolic number that Dynamo traced the node with."""
    return node.meta.get("example_value")


def expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, torch.SymInt | torch.SymBool | torch.SymFloat) else number


class Results:
    def __init__(self, graph: fx.Graph) -> None:
        (results,) = graph.output_node().args
        self.computed: list[fx.Node] = []
        self._placeholders = graph.find_nodes(op="placeholder")
        self._owners = {_storage(node): node for node in reversed(graph.nodes)}
        self._sharers = Counter(map(_storage, results))
        self._makers = [self._maker(result) for result in results]
        self.are_all_computed = self.computed == list(results)

    def completed(self, arguments: Sequence[Any], computed: Sequence[torch.Tensor]) -> Sequence[Any]:
        return tuple(make(arguments, computed) for make in self._makers)

    def _maker(self, result: fx.Node) -> Maker:
        storage = _storage(result)
        if storage is None:
            kind = {torch.SymInt: int, torch.SymBool: bool, torch.SymFloat: float}.get(type(example(result)))
            if kind is None:
                raise UnsupportedError(f"its result {result.name} is neither a tensor nor a size")
            evaluate = self._evaluator([example(result)])
            return lambda arguments, computed: kind(*evaluate(arguments))
        owner = self._owners[storage]
        if self._sharers[storage] == 1 and owner.op != "placeholder":
            return self._fetcher(result)
        return self._fetcher(owner) if example(result) is example(owner) else self._viewer(result, owner)

    def _fetcher(self, node: fx.Node) -> Maker:
        if node.op == "placeholder":
            place = self._placeholders.index(node)
            return lambda arguments, computed: arguments[place]
        if node not in self.computed:
            self.computed.append(node)
        place = self.computed.index(node)
        return lambda arguments, computed: computed[place]

    def _viewer(self, result: fx.Node, owner: fx.Node) -> Maker:
        view = example(result)
        base = example(owner)
        if view.dtype != base.dtype or not (owner.op == "placeholder" or _is_dense(base)):
            raise UnsupportedError(f"its result {result.name} is a view that cannot be made again")
        fetch = self._fetcher(owner)
        rank = view.ndim
        evaluate = self._evaluator([view.storage_offset() - base.storage_offset(), *view.shape, *view.stride()])

        def make(arguments: Sequence[Any], computed: Sequence[torch.Tensor]) -> torch.Tensor:
            tensor = fetch(arguments, computed)
            offset, *numbers = map(int, evaluate(arguments))
            return tensor.as_strided(numbers[:rank], numbers[rank:], tensor.storage_offset() + offset)

        return make

    def _evaluator(self, numbers: Sequence[Any]) -> Callable[[Sequence[Any]], list[Any]]:
        """A function from the graph's arguments to the values of symbolic `numbers`."""
        expressions = list(map(expression, numbers))
        sizes = enumerate(map(example, self._placeholders))
        symbols = {place: expression(size) for place, size in sizes if isinstance(size, torch.SymInt)}
        if any(not getattr(each, "free_symbols", set()) <= {*symbols.values()} for each in expressions):
            raise UnsupportedError("it returns a size that depends on data")

        @functools.lru_cache(256)
        def evaluate(*values: int) -> list[Any]:
            actual = dict(zip(symbols.values(), values, strict=True))
            return [each if isinstance(each, int) else each.subs(actual) for each in expressions]

        return lambda arguments: evaluate(*[arguments[place] for place in symbols])


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether it lies in memory as our own results do."""
    return bool(tensor.is_contiguous() and tensor.numel() * tensor.itemsize == tensor.untyped_storage().nbytes())


def _storage(node: fx.Node) -> torch.UntypedStorage | None:
    return example(node).untyped_storage() if isinstance(example(node), torch.Tensor) else None
