"""Turn a traced graph into the one that devices run: simplify and recognise, then lay out, then fuse."""

from graphexec.ir.graph import Graph
from graphexec.rewrite import (
    activations,
    algebra,
    attention,
    causal,
    convolutions,
    device,
    folding,
    lanes,
    layout,
    norms,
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
RECOGNISE = Rules(SIMPLIFY, folding.rules, activations.rules, norms.rules, rope.rules, attention.rules, causal.rules)
LAY_OUT = Rules(SIMPLIFY, layout.rules, convolutions.rules, lanes.rules)


def optimise(graph: Graph, keeps: device.Keeps = device.has_usual_kernel) -> Graph:
    """A graph with the same inputs and results, in which every elementwise op is part of a chain.

    `keeps` says which composite nodes the device has kernels for. The others are expanded.
    """
    graph = widen_narrow_floats(prune_rows(rewrite(graph, RECOGNISE)))
    graph = merge_projections(keep_integers(graph, SIMPLIFY))
    return inline_chains(fuse(rewrite(graph, Rules(device.rules(keeps), LAY_OUT))))
