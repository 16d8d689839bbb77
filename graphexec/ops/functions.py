"""The functions that users build graphs with: NumPy's names where NumPy has the function, else PyTorch's."""

# isort: skip_file
# fmt: off
from graphexec.ir.callers import by_spelling
from graphexec.ops.functional.activations import (
    celu, elu, gelu, glu, hardsigmoid, hardswish, hardtanh, leaky_relu, logsigmoid, prelu, relu6, selu, softplus,
    softsign,
)
from graphexec.ops.functional.arithmetic import (
    all, any, ceil, clip, cumprod, cumsum, floor, greater, greater_equal, isfinite, isinf, log10, log2, logical_and,
    logical_not, logical_or, logical_xor, logsumexp, prod, reciprocal, round, square, std, sum, trunc, var,
)
from graphexec.ops.functional.arranging import flatten, pad, ravel, repeat, roll, split, stack, tile, unstack
from graphexec.ops.channel_norms import group_norm, instance_norm, local_response_norm
from graphexec.ops.functional.counting import one_hot, ones_like, tril, triu, zeros_like
from graphexec.ops.functional.einsum import dot, einsum, outer
from graphexec.ops.elementwise import astype
from graphexec.ops.formulas import (
    abs, add, arccos, arccosh, arcsin, arcsinh, arctan, arctanh, bitwise_and, bitwise_or, bitwise_xor, cos, cosh,
    divide, equal, erf, erfc, exp, expm1, floor_divide, fmod, invert, isnan, left_shift, less, less_equal, log, log1p,
    maximum, minimum, mish, multiply, negative, not_equal, power, relu, remainder, right_shift, rint, rsqrt, sigmoid,
    sign, silu, sin, sinh, sqrt, subtract, tan, tanh, where,
)
from graphexec.ops.functional.layers import (
    batch_norm, cross_entropy, embedding, layer_norm, linear, mse_loss, rms_norm, scaled_dot_product_attention,
)
from graphexec.ops.matmul import matmul
from graphexec.ops.movement import concatenate, full_like, take
from graphexec.ops.norms import log_softmax, softmax
from graphexec.ops.operands import taking_arrays
from graphexec.ops.ordering import argmax, argmin, argsort, sort, topk
from graphexec.ops.quantised import dequantize, quantize
from graphexec.ops.reductions import max, mean, min
from graphexec.ops.scatter import gather, scatter, take_along_axis
from graphexec.ops.functional.rnn import gru, lstm, rnn
from graphexec.ops.functional.spatial import adaptive_avg_pool, adaptive_max_pool, avg_pool, conv, max_pool, of_rank
from graphexec.ops.functional.upsampling import channel_shuffle, conv_transpose, interpolate, pixel_shuffle
from graphexec.ops.views import broadcast_to, expand_dims, flip, moveaxis, reshape, squeeze, swapaxes, transpose

absolute, concat, mod, pow, true_divide = abs, concatenate, remainder, power, divide
conv1d, conv2d, conv3d = of_rank(conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = of_rank(conv_transpose)
max_pool1d, max_pool2d, max_pool3d = of_rank(max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = of_rank(avg_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = of_rank(adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = of_rank(adaptive_max_pool)

__all__ = [
    "abs", "absolute", "adaptive_avg_pool", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d",
    "adaptive_max_pool", "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d", "add", "all", "any",
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh", "argmax", "argmin", "argsort", "astype", "avg_pool",
    "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm", "bitwise_and", "bitwise_or", "bitwise_xor", "broadcast_to",
    "ceil", "celu", "channel_shuffle", "clip", "concat", "concatenate", "conv", "conv1d", "conv2d", "conv3d",
    "conv_transpose", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cos", "cosh", "cross_entropy",
    "cumprod", "cumsum", "dequantize", "divide", "dot", "einsum", "elu", "embedding", "equal", "erf", "erfc", "exp",
    "expand_dims", "expm1", "flatten", "flip", "floor", "floor_divide", "fmod", "full_like", "gather", "gelu", "glu",
    "greater", "greater_equal", "group_norm", "gru", "hardsigmoid", "hardswish", "hardtanh", "instance_norm",
    "interpolate", "invert", "isfinite", "isinf", "isnan", "layer_norm", "leaky_relu", "left_shift", "less",
    "less_equal", "linear", "local_response_norm", "log", "log1p", "log2", "log10", "log_softmax", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logsigmoid", "logsumexp", "lstm", "matmul", "max", "max_pool",
    "max_pool1d", "max_pool2d", "max_pool3d", "maximum", "mean", "min", "minimum", "mish", "mod", "moveaxis",
    "mse_loss", "multiply", "negative", "not_equal", "one_hot", "ones_like", "outer", "pad", "pixel_shuffle", "pow",
    "power", "prelu", "prod", "quantize", "ravel", "reciprocal", "relu", "relu6", "remainder", "repeat", "reshape",
    "right_shift", "rint", "rms_norm", "rnn", "roll", "round", "rsqrt", "scaled_dot_product_attention", "scatter",
    "selu", "sigmoid", "sign", "silu", "sin", "sinh", "softmax", "softplus", "softsign", "sort", "split", "sqrt",
    "square", "squeeze", "stack", "std", "subtract", "sum", "swapaxes", "take", "take_along_axis", "tan", "tanh",
    "tile", "topk", "transpose", "tril", "triu", "true_divide", "trunc", "unstack", "var", "where", "zeros_like",
]  # fmt: skip
for _name in __all__:
    _public = globals()[_name] = by_spelling(taking_arrays(globals()[_name]))
    _public.__module__ = __name__
    _public.__name__ = _public.__qualname__ = _name
