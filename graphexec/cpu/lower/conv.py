"""Convolution as a matrix product: of pixels where they lie, through an indirection buffer, or after im2col."""

import itertools

from graphexec._kernels.gemm.pack_b import PANEL_COLUMNS, VECTOR_LANES, Storage
from graphexec.cpu import structs
from graphexec.cpu.chain import post_ops
from graphexec.cpu.cost_model import MANY_FILTERS, limit_growth
from graphexec.cpu.lower import nchw_adapter
from graphexec.cpu.lower.conv_parts import LONGEST_SUM, summed
from graphexec.cpu.lower.gemm import lower_matmul
from graphexec.cpu.lower.window import (
    adapted_window,
    images_of,
    kernel_window,
    require_window,
    with_contiguous_channels,
)
from graphexec.cpu.planner import CpuPlanner
from graphexec.cpu.weights import floats as float_weights
from graphexec.ir.dtypes import FLOAT32, TensorType
from graphexec.ir.graph import Value
from graphexec.ir.size import Shape, ceil_div, product, sample, specialise
from graphexec.ops.functional.arranging import flatten
from graphexec.ops.matmul import MatMul
from graphexec.ops.movement import pad_axis, pad_constant
from graphexec.ops.views import Walk, expand_dims, flip, moveaxis, reshape, swapaxes, transpose, view
from graphexec.ops.windows import Conv, Slide
from graphexec.plan.lowering import Call, Declined, before_reshape, takes_post_ops
from graphexec.plan.products import filter_stack, is_pointwise

_MANY_WEIGHTS = 1 << 18  # elements; fewer are put in order within L2
_FILTERS_FOR_A_GATHERED_ROW = 32  # gathering a row plane by plane costs nearly as much as reordering so many
_FEWEST_ROWS = 16  # two tiles
_ROWS_TO_REPAY_PACKING = 1024
_DEPTH_TO_REPAY_REORDERING = 512


def kernel_groups(groups: int, weights_shape: Shape) -> structs.Groups:
    channels = weights_shape[-2]
    filters = weights_shape[-1] // groups
    bundled = 1
    if groups > 1:
        bundled = max(min(VECTOR_LANES // max(specialise(channels), specialise(filters), 1), groups), 1)
    return structs.Groups(count=groups, channels=channels, filters=filters, bundled=bundled)


def keeps_vectors(groups: structs.Groups) -> bool:
    """Whether each vector of filters reads only its own vector of channels."""
    return groups.count != 1 and groups.channels == groups.filters and groups.bundled * groups.channels == VECTOR_LANES


def _keeps_blocks(planner: CpuPlanner, groups: structs.Groups, call: Call) -> bool:
    """Whether each group is one block of the images, and one of the result."""
    if groups.count == 1 or groups.channels != groups.filters:
        return False
    sides = nchw_adapter.as_given(planner, call.inputs[0]), nchw_adapter.as_wanted(planner, call.outputs[0])
    return all(side and side.is_blocked and side.width == groups.channels for side in sides)


@takes_post_ops
def lower_blocks_as_taps(planner: CpuPlanner, op: Conv, call: Call) -> None:
    """A blocked image is an NHWC one with one more axis, all of which the window covers."""
    call.require(FLOAT32)
    x, filters = call.inputs
    if op.groups != 1 or len(op.window) > 2 or not (given := nchw_adapter.as_given(planner, x)) or not given.is_blocked:
        raise Declined("not a blocked image of one or two axes, in one group")
    count = (specialise(x.shape[-1]) + given.padding) // given.width
    padded = nchw_adapter.with_padding(x) if given.padding else x
    blocks = moveaxis(reshape(before_reshape(padded), (*x.shape[:-1], count, given.width)), -2, 1)
    by_blocks = Conv((Slide(count), *op.window))
    if given.padding:  # which is no data, so the sum must end before it
        if any(slide.taps != 1 for slide in op.window):
            raise Declined("the padding of the last block would lie between its taps")
        lower_direct(planner, by_blocks, call._replace(inputs=(blocks, filters)))
        return
    by_block = moveaxis(reshape(filters, (*filters.shape[:-2], count, given.width, filters.shape[-1])), -3, 0)
    if not planner.try_lowerings(by_blocks, call._replace(inputs=(blocks, by_block))):
        raise Declined("no kernel for its post-ops")


@takes_post_ops
def lower_pointwise(planner: CpuPlanner, op: Conv, call: Call) -> None:
    images, filters = call.inputs
    if not is_pointwise(op):
        raise Declined("the window is more than one pixel")
    if _stores_blocks(planner, call):
        raise Declined("the result is wanted in blocks")
    lower_matmul(planner, MatMul(), call._replace(inputs=(images, reshape(filters, filters.shape[-2:]))))


def _stores_blocks(planner: CpuPlanner, call: Call) -> bool:
    """Only the direct kernel can. For shallow sums, that outweighs the faster formats of the others."""
    wanted = nchw_adapter.as_wanted(planner, call.outputs[0])
    depth = sample(product(call.inputs[1].shape[:-1]))
    return wanted is not None and wanted.is_blocked and depth < _DEPTH_TO_REPAY_REORDERING


@takes_post_ops
def lower_taps_as_columns(planner: CpuPlanner, op: Conv, call: Call) -> None:
    """For a few pixels, adding up their products with each tap costs less than putting the weights in order.

    That needs weights with their channels outermost in memory, as those of a transposed convolution are.
    """
    call.require(FLOAT32)
    x, filters = call.inputs
    rank = len(op.window)
    if filters.data or op.groups != 1 or any(slide.stride != 1 for slide in op.window):
        raise Declined("not weights that arrive at run time, with stride 1 and one group")
    if sample(filters.size) < _MANY_WEIGHTS or 2 * sample(product(x.shape[:-1])) > sample(x.shape[-1]):
        raise Declined("putting the weights in order costs less")
    strides = [*map(sample, planner.tensor(filters).strides)]
    order = sorted(range(filters.ndim), key=lambda axis: -abs(strides[axis]))
    if order[0] != rank:
        raise Declined("the weights' channels are not outermost")
    limit_growth(product(x.shape[:-1]), sample(x.shape[-1]) // 2)
    backwards = [axis for axis in range(rank) if strides[axis] < 0]
    as_stored = transpose(flip(filters, backwards), order)
    products = reshape(x @ flatten(as_stored, 1), (*x.shape[:-1], *as_stored.shape[1:]))
    by_tap = transpose(products, [*range(rank + 1), *(rank + order.index(a) for a in (*range(rank), rank + 1))])
    by_tap = flip(by_tap, [rank + 1 + axis for axis in backwards])
    padded = pad_constant(by_tap, [(0, 0), *((s.before, s.after) for s in op.window), *[(0, 0)] * (rank + 1)])
    walks = [*map(Walk, [*range(rank + 1), padded.ndim - 1], call.outputs[0].shape)]
    terms = []
    for tap in itertools.product(*(range(slide.taps) for slide in op.window)):
        corner = (index * slide.dilation for index, slide in zip(tap, op.window, strict=True))
        terms.append(view(padded, walks, (0, *corner, *tap, 0)))
    post_ops.apply_apart(planner, call, summed(terms))


@takes_post_ops
def lower_channels_as_taps(planner: CpuPlanner, op: Conv, call: Call) -> None:
    """For a few pixels, gathering them in the order of ONNX's weights costs less than putting the weights in theirs."""
    call.require(FLOAT32)
    x, filters = call.inputs
    rank = len(op.window)
    if filters.data or op.groups != 1 or rank > 2 or not sample(filters.size):
        raise Declined("not weights that arrive at run time, of one or two axes and in one group")
    if not planner.tensor(filters).transpose((rank + 1, rank, *range(rank))).is_dense:
        raise Declined("the weights' taps are not innermost")
    rows = product(call.outputs[0].shape[:-1])
    most_rows = sample(filters.shape[-1]) // _FILTERS_FOR_A_GATHERED_ROW
    if sample(rows) > most_rows:
        raise Declined("putting the weights in order costs less")
    planes = expand_dims(moveaxis(x, -1, 1), -1)
    by_plane = expand_dims(moveaxis(filters, -2, 0), -2)
    window = (Slide(specialise(x.shape[-1])), *op.window)
    lower_im2col(planner, Conv(window), call._replace(inputs=(planes, by_plane)))
    limit_growth(rows, most_rows)


def _im2col_pays(planner: CpuPlanner, filters: Value, groups: structs.Groups, rows: int) -> bool:
    """Its rows can be multiplied in faster formats, and by weights that are packed as they are needed."""
    channels, columns = sample(groups.channels), sample(groups.filters)
    if groups.bundled != 1:
        return False
    if not filters.data:
        return rows < (_FEWEST_ROWS if columns < MANY_FILTERS else _ROWS_TO_REPAY_PACKING)
    format_ = float_weights.fastest_format(planner.precision, filters.data.size // sample(filters.shape[-1]), columns)
    if rows < _FEWEST_ROWS or format_.storage == Storage.INT16:
        return True
    if channels < VECTOR_LANES:  # which are slow to gather
        return columns > MANY_FILTERS * (1 if format_.paired else 2)
    return columns >= MANY_FILTERS


def _bundled_panels(planner: CpuPlanner, filters: Value, groups: structs.Groups, together: int) -> structs.Panels:
    """A matrix for each bundle of groups. In each of its rows, so many channels take turns."""
    bundles = ceil_div(groups.count, groups.bundled)
    columns = groups.bundled * groups.filters
    padded = pad_axis(filters, filters.ndim - 1, 0, bundles * columns - filters.shape[-1])
    split = reshape(padded, (*filters.shape[:-2], -1, together, bundles, columns))
    in_order = moveaxis(swapaxes(split, -3, -1), -2, 0)
    stack = reshape(in_order, (bundles, -1, columns * together))
    if filters.data or specialise(stack.shape[2]) > PANEL_COLUMNS:
        return float_weights.panels_of(planner, stack, float_weights.Format(narrows=False))
    # With one panel to a matrix, putting the weights in order packs them. What the spare lanes hold is never stored.
    panels = planner.scratch(TensorType(FLOAT32, (*stack.shape[:2], PANEL_COLUMNS)))
    place = panels.narrow(2, 0, stack.shape[2]).reshape(in_order.shape)
    assert place
    planner.copy(planner.tensor(in_order), place)
    return float_weights.Format().panels(stack.shape[1], stack.shape[2], panels)


@takes_post_ops
def lower_direct(planner: CpuPlanner, op: Conv, call: Call) -> None:
    """The weights may have fewer rows than a patch has elements."""
    (x, filters), (output,) = call.inputs, call.outputs
    rows = product(output.shape[:-1])
    if not all(isinstance(length, int) and length for length in filters.shape):
        raise Declined("the weights are empty, or their size varies")
    if sample(product(filters.shape[:-1])) > LONGEST_SUM:
        raise Declined("so long a sum must be taken in blocks")
    groups = kernel_groups(op.groups, filters.shape)
    stores_blocks = (op.groups == 1 or groups.filters % VECTOR_LANES == 0) and _stores_blocks(planner, call)
    if not stores_blocks and _im2col_pays(planner, filters, groups, sample(rows)):
        if not _im2col_pays(planner, filters, groups, _ROWS_TO_REPAY_PACKING):
            limit_growth(rows)
        raise Declined("im2col costs less")
    require_window(op.window, call)
    post_ops.check(call, in_place=False)
    # Two channels at a time fill a vector that would be half empty, and spare a tile of one vector half its loads.
    columns = sample(groups.filters)
    is_narrow = columns <= VECTOR_LANES or 0 < columns % VECTOR_LANES <= VECTOR_LANES // 2
    in_pairs = is_narrow and groups.bundled == 1 and groups.channels % 2 == 0
    if stores_blocks and columns > PANEL_COLUMNS // 2:
        in_pairs = False  # a second panel could begin within a block
    groups = groups.replace(channels=specialise(x.shape[-1]) // op.groups)
    b = _bundled_panels(planner, filters, groups, 1 + in_pairs)
    direct = structs.Direct(rows=rows, matrices=1, groups=groups, b=b, in_pairs=in_pairs)
    keeps_slabs = keeps_vectors(groups) or _keeps_blocks(planner, groups, call)
    if keeps_slabs and output.dtype == FLOAT32 and nchw_adapter.suits_nchw_adapter(planner, x):
        post, result = nchw_adapter.adapted_post_ops(planner, call)
        nested = direct.replace(window=adapted_window(op.window, call, groups.channels), post=post)
        vectors = 0 if keeps_vectors(groups) else groups.channels // VECTOR_LANES
        adapter = structs.NchwAdapter(direct=nested, vectors=vectors)
        nchw_adapter.emit_nchw_adapter(planner, "direct convolution", x, result, adapter)
        return
    images = with_contiguous_channels(planner, op.window, x)
    post = post_ops.encode(planner, call, overwrites_residual=True, transposes=True)
    if stores_blocks and output.dtype == FLOAT32 and (wanted := nchw_adapter.as_wanted(planner, output)):
        planner.alias(output, wanted.data)
        post = post_ops.left_in_place(post)
        direct = direct.replace(rows=product(output.shape[1:-1]), matrices=output.shape[0], blocked=wanted.struct)
    window = kernel_window(op.window, images, groups.channels)
    planner.emit("direct convolution", direct.replace(window=window, images=images, post=post))


@takes_post_ops
def lower_im2col(planner: CpuPlanner, op: Conv, call: Call) -> None:
    images = images_of(planner, op.window, call, in_place=False)
    filters = call.inputs[1]
    stack = filter_stack(filters, op.groups)
    channels = filters.shape[-2]
    _, depth, columns = stack.shape
    if stack.data and stack.data.size:
        packed = float_weights.packed(planner, stack)
        panels = packed.panels
        name = f"convolution {packed.format}"
        unpacked = structs.Strided(batch_strides=[1])
    else:
        b = planner.tensor(stack)
        panels = structs.Panels(depth=depth, columns=columns)
        name = "convolution"
        unpacked = structs.Strided(
            data=b, batch_strides=b.strides[:1], row_stride=b.strides[1], column_stride=b.strides[2]
        )
    arguments = structs.Gemm(
        rows=product(call.outputs[0].shape[:-1]),
        a=structs.Strided(data=images, batch_strides=[channels]),
        window=kernel_window(op.window, images, channels),
        b=panels,
        unpacked_b=unpacked,
        batch_rank=1,
        batch_shape=[op.groups],
        matrices=op.groups,
        side_by_side=True,
        post=post_ops.encode(planner, call, overwrites_residual=True, transposes=True),
    )
    planner.emit(name, arguments)
