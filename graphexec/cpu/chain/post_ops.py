"""Splits a node's post-ops into the epilogue that its kernel applies in registers, and a chain for the rest."""

import math

from graphexec._kernels.gemm.pack_b import VECTOR_LANES
from graphexec.cpu import structs
from graphexec.cpu.chain import chain as chains
from graphexec.cpu.planner import CpuPlanner
from graphexec.ir.dtypes import FLOAT32
from graphexec.ir.graph import Value
from graphexec.ir.size import product, sample
from graphexec.ops import formulas
from graphexec.ops.fused import Chain, Fused, Link
from graphexec.plan.lowering import Call, Declined
from graphexec.plan.tensor import Tensor

_EPILOGUE: tuple[str, ...] = ("scale", "bias", "residual", "low", "high")


def check(call: Call, in_place: bool) -> None:
    """Decline post-ops that cannot run. Kernels other than GEMM run the chain `in_place`, on their float32 result."""
    chains.check(call.chain, [FLOAT32, *(operand.dtype for operand in call.operands)])
    if in_place and call.outputs[0].dtype != FLOAT32:
        raise Declined("the post-ops change the dtype")


def encode(
    planner: CpuPlanner, call: Call, overwrites_residual: bool = False, transposes: bool = False
) -> structs.PostOps:
    """This allocates the node's result.

    A kernel that can hand blocks to its chain `transposes` them too, where an output is wanted that way round.
    """
    (output,) = call.outputs
    turned = _transposed_place(planner, output) if transposes else None
    if turned:
        planner.alias(output, turned)
    target, stride = (turned, 0) if turned else planner.result_rows(output)
    operands = [planner.tensor(operand).broadcast_to(output.shape) for operand in call.operands]
    post = structs.PostOps(out=target, out_stride=stride, low=-math.inf, high=math.inf)
    running = 0
    taken = 0
    stages = _EPILOGUE
    for link in call.chain:
        others = [source for source in link.sources if source != running]
        is_only_reader = all(running not in later.sources for later in call.chain[taken + 1 :])
        if not (is_only_reader and len(link.sources) == 2 and len(others) == 1 and 1 <= others[0] <= len(operands)):
            break
        offers = _epilogues(link, operands[others[0] - 1], call.operands[others[0] - 1].scalar)
        stage = next((stage for stage in stages if stage in offers), None)
        if stage is None:
            break
        post = post.replace(**vars(offers[stage]))
        running = 1 + len(operands) + taken
        taken = taken + 1
        stages = stages[stages.index(stage) + 1 :]
    rest, used = _remainder(call.chain, taken, running, len(operands))
    if rest or turned:
        chain = chains.encode(rest, FLOAT32, [operands[index] for index in used], target)
        # In place, the kernel's stores wait for memory behind its arithmetic. But a caller may pass an input as the
        # output, as a sum post-op does, and the chain must then read it before anything is stored.
        may_be_output = any(operands[index].buffer.home == "input" and operands[index].is_dense for index in used)
        post = post.replace(chain=chain, in_place=output.dtype == FLOAT32 and not (may_be_output or turned))
    residual = post.residual
    if overwrites_residual and residual and residual.is_dense and residual.offset == 0:
        readers = [*operands, *(planner.tensor(value) for value in call.inputs if not value.data)]
        readers += [operands[index] for index in used]  # a chain may run after the epilogue has stored its result
        if output.dtype == FLOAT32 and not turned and sum(tensor.buffer is residual.buffer for tensor in readers) == 1:
            target.may_replace(residual)
    return post


def left_in_place(post: structs.PostOps) -> structs.PostOps:
    """Post-ops whose result stays where the kernel put it, rather than going to a tensor."""
    return post.replace(out=None, in_place=True, chain=post.chain and into_head(post.chain))


def into_head(chain: structs.Chain) -> structs.Chain:
    """The chain with its result going where its head is."""
    *operands, target = chain.streams
    *instructions, last = chain.instructions
    instructions.append(last.replace(result=last.result.replace(place=0)))
    return chain.replace(streams=[*operands, target.replace(data=None)], instructions=instructions)


def apply_apart(planner: CpuPlanner, call: Call, head: Value) -> None:
    """Run the post-ops as a step of their own, where other ops compute the node's head."""
    result = Fused(None, 0, call.chain)(head, *call.operands) if call.chain else head
    planner.alias(call.outputs[0], planner.tensor(result))


def _transposed_place(planner: CpuPlanner, output: Value) -> Tensor | None:
    place = planner.output_places.get(output)
    place = place and place.reshape(output.shape)
    is_large = min(map(sample, (product(output.shape[:-1]), output.shape[-1]))) >= VECTOR_LANES
    return place if place and is_large and place.strides[-2] == 1 and not place.has_contiguous_rows else None


def _epilogues(link: Link, operand: Tensor, scalar: float | None) -> dict[str, structs.PostOps]:
    """The stages of the epilogue that could do this link, each with just its own fields."""
    formula = link.op.formula
    matrix = operand.as_matrix()
    if scalar is not None and not math.isnan(scalar):
        if formula is formulas.maximum:
            return {"low": structs.PostOps(low=scalar, clamps=True)}
        if formula is formulas.minimum:
            return {"high": structs.PostOps(high=scalar, clamps=True)}
    if matrix is None or not matrix.has_contiguous_rows:
        return {}
    is_row = matrix.shape[0] == 1 or matrix.strides[0] == 0
    if formula is formulas.add:
        residual = {"residual": structs.PostOps(residual=matrix, residual_stride=matrix.strides[0])}
        return residual | ({"bias": structs.PostOps(bias=matrix)} if is_row else {})
    return {"scale": structs.PostOps(scale=matrix)} if formula is formulas.multiply and is_row else {}


def _remainder(chain: Chain, taken: int, running: int, operands: int) -> tuple[Chain, list[int]]:
    """The links after the first `taken`, renumbered with `running` as the head, and the operands that they use."""
    rest = chain[taken:]
    used = sorted({source - 1 for link in rest for source in link.sources if 1 <= source <= operands})
    order = [running, *(index + 1 for index in used), *range(1 + operands + taken, 1 + operands + len(chain))]
    return tuple(Link(link.op, tuple(map(order.index, link.sources))) for link in rest), used
