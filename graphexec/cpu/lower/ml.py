"""Tree ensembles, look-ups and pairwise coupling."""

from graphexec._kernels.ml.tree_ensemble import Aggregate
from graphexec.cpu import structs
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import trees
from graphexec.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, TensorType
from graphexec.ops.coupling import PairwiseCoupling
from graphexec.ops.lookup import Find
from graphexec.ops.trees import TreeEnsemble
from graphexec.plan.lowering import Call
from graphexec.plan.tensor import Tensor

_AGGREGATES = {"sum": Aggregate.SUM, "mean": Aggregate.SUM, "min": Aggregate.MINIMUM, "max": Aggregate.MAXIMUM}


def _table(planner: CpuPlanner, array: Array | None) -> Tensor | None:
    return None if array is None else planner.resource(array, TensorType(array.dtype, array.shape))


def _votes(planner: CpuPlanner, votes: trees.PackedVotes) -> structs.LeafVotes:
    starts, targets, weights = (_table(planner, array) for array in votes)
    return structs.LeafVotes(starts=starts, targets=targets, weights=weights)


def _walk(planner: CpuPlanner, walk: trees.Walk) -> structs.TreeWalk:
    return structs.TreeWalk(
        nodes=_table(planner, walk.nodes),
        nbytes=walk.nodes.nbytes,
        depth=walk.depth,
        usual_depth=walk.usual_depth,
        votes=_votes(planner, walk.votes),
        cycles=walk.cycles,
    )


def _sweep(planner: CpuPlanner, sweep: trees.Sweep) -> structs.TreeSweep:
    return structs.TreeSweep(
        columns=_table(planner, sweep.columns),
        column_count=len(sweep.columns),
        spans=_table(planner, sweep.spans),
        steps=_table(planner, sweep.steps),
        first_steps=_table(planner, sweep.first_steps),
        first_leaves=_table(planner, sweep.first_leaves),
        votes=_votes(planner, sweep.votes) if sweep.votes else structs.LeafVotes(),
        exits=_table(planner, sweep.exits),
        step_count=len(sweep.steps),
        cycles=sweep.cycles,
    )


def lower_tree_ensemble(planner: CpuPlanner, op: TreeEnsemble, call: Call) -> None:
    (x,) = call.inputs
    rows = planner.rows(x)
    walk, sweep = planner.resources.get((op, x.dtype), lambda: trees.pack(op, x.dtype))
    arguments = structs.TreeEnsemble(
        x=rows,
        rows=x.shape[0],
        row_stride=rows.strides[0],
        itemsize=x.dtype.itemsize,
        out=planner.result(call.outputs[0]),
        targets=len(op.forest.base),
        trees=len(op.forest.roots),
        aggregate=int(_AGGREGATES[op.aggregate]),
        divisor=op.divisor,
        base=_table(planner, op.forest.base),
        walk=_walk(planner, walk),
        sweep=_sweep(planner, sweep) if sweep else structs.TreeSweep(),
        leaves=planner.scratch(TensorType(INT32, op.forest.roots.shape)),
    )
    planner.emit("tree ensemble", arguments)


def lower_find(planner: CpuPlanner, op: Find, call: Call) -> None:
    call.require(INT64, FLOAT64)
    x, keys = call.inputs
    arguments = structs.FindKeys(
        x=planner.dense(x),
        count=x.size,
        keys=planner.dense(keys),
        length=keys.size,
        floating=x.dtype == FLOAT64,
        is_strict=op.is_strict,
        out=planner.result(call.outputs[0]),
    )
    planner.emit("binary search", arguments)


def lower_pairwise_coupling(planner: CpuPlanner, op: PairwiseCoupling, call: Call) -> None:
    call.require(FLOAT32)
    (chances,) = call.inputs
    arguments = structs.CouplePairs(
        chances=planner.dense(chances),
        out=planner.result(call.outputs[0]),
        rows=chances.shape[0],
        classes=op.classes,
        most_rounds=op.most_rounds,
        tolerance=op.tolerance,
    )
    planner.emit("pairwise coupling", arguments)
