"""Single operations in oneDNN's manner: described once, compiled once, executed many times."""

from collections.abc import Callable
from typing import Any

from graphexec.errors import Error
from graphexec.primitives.memory import Desc, Memory
from graphexec.primitives.normalisations import (
    batch_norm,
    group_norm,
    layer_norm,
    lrn,
    rms_norm,
    softmax,
    softmax_backward,
)
from graphexec.primitives.pointwise import binary, eltwise, eltwise_backward, prelu, reorder, sum
from graphexec.primitives.post_ops import Binary, Eltwise, Formula, PRelu, Sum
from graphexec.primitives.primitive import Primitive, cache_info, set_cache_capacity
from graphexec.primitives.products import convolution, deconvolution, inner_product, matmul
from graphexec.primitives.rearranging import concat, pooling, reduction, resampling, shuffle
from graphexec.primitives.recurrent import rnn

__all__ = [
    "Binary", "Desc", "Eltwise", "Formula", "Memory", "PRelu", "Primitive", "Sum", "batch_norm", "binary",
    "cache_info", "concat", "convolution", "deconvolution", "eltwise", "eltwise_backward", "group_norm",
    "inner_product", "layer_norm", "lrn", "matmul", "pooling", "prelu", "reduction", "reorder", "resampling",
    "rms_norm", "rnn", "set_cache_capacity", "shuffle", "softmax", "softmax_backward", "sum", "why_unsupported",
]  # fmt: skip


def why_unsupported(create: Callable[..., Primitive], /, *arguments: Any, **options: Any) -> str | None:
    """None if `create(*arguments, **options)` gives a primitive, post-ops and all; otherwise the reason why not."""
    try:
        create(*arguments, **options)
    except Error as error:
        return str(error)
    return None
