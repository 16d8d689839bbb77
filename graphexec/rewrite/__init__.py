"""Turn a traced graph into the one that devices run: simplify and recognise, then lay out, then fuse."""

from collections.abc import Callable
from functools import partial

from graphexec.ir.graph import Graph
from graphexec.rewrite import (
    activations,
    algebra,
    attention,
    borders,
    causal,
    convolutions,
    counts,
    device,
    folding,
    lanes,
    layout,
    messages,
    norms,
    repeats,
    rope,
    views,
)
from graphexec.rewrite.engine import Rules, rewrite
from graphexec.rewrite.fusion import declined_fusions, fuse
from graphexec.rewrite.inlining import inline_chains
from graphexec.rewrite.narrow_floats import widen_narrow_floats
from graphexec.rewrite.projections import merge_projections
from graphexec.rewrite.pruning import prune_rows
from graphexec.rewrite.quantised import keep_integers

__all__ = ["declined_fusions", "optimise"]

SIMPLIFY = Rules(views.rules, algebra.rules)
RECOGNISE = Rules(
    SIMPLIFY,
    folding.rules,
    activations.rules,
    norms.rules,
    rope.rules,
    attention.rules,
    causal.rules,
    messages.rules,
    counts.rules,
)
LAY_OUT = Rules(SIMPLIFY, layout.rules, convolutions.rules, repeats.rules, lanes.rules)


def optimise(traced: Graph, keeps: device.Keeps = device.has_usual_kernel) -> Graph:
    """A graph with the same inputs and results, in which every elementwise op is part of a chain.

    `keeps` says which composite nodes the device has kernels for. The others are expanded.
    """
    passes: list[Callable[[Graph], Graph]] = [
        prune_rows,
        widen_narrow_floats,
        partial(keep_integers, simplify=SIMPLIFY),
        merge_projections,
        partial(rewrite, rules=Rules(borders.rules, device.rules(keeps), LAY_OUT)),
        fuse,
        inline_chains,
    ]
    graph = rewrite(traced, RECOGNISE)
    for run_pass in passes:
        if (rewritten := run_pass(graph)) is not graph:
            graph.discard()
        graph = rewritten
    return graph
