import numpy as np
import pytest

from graphexec import primitives as px
from graphexec.errors import ArgumentError
from graphexec.opencl import DeviceArray, to_device
from graphexec.primitives import Desc, Memory
from tests.kernels.harness import normal, whole_numbers

X = normal(0, 2, 5, 3, 4)


def on_device(array, layout=None):
    memory = Memory(Desc(array.shape, array.dtype, layout), device="opencl")
    with memory.mapped() as view:
        view[...] = array
    return memory


def test_eltwise_in_place_keeps_the_padding_zero():
    src = on_device(X, "nChw8c")
    assert px.eltwise("exp", src.desc, device="opencl")(src, src) is src
    np.testing.assert_allclose(np.asarray(src), np.exp(X), 1e-6)
    assert not np.asarray(src.storage)[..., 5:].any()


def test_a_backward_pass_from_host_arrays():
    backward = px.eltwise_backward("gelu_erf", X.shape, device="opencl")
    np.testing.assert_allclose(backward(X, X), px.eltwise_backward("gelu_erf", X.shape)(X, X), atol=2e-6)


def test_a_new_output_stays_with_its_inputs_and_a_given_one_may_be_anywhere():
    total = px.sum([Desc(X.shape, layout="nhwc"), X.shape], [2, 1], device="opencl")
    result = total(on_device(X, "nhwc"), to_device(X))
    assert type(result.storage) is DeviceArray
    np.testing.assert_allclose(np.asarray(result), 3 * X, 1e-6)
    strided = np.zeros(X.shape, "f")
    total(on_device(X, "nhwc"), X, strided)
    np.testing.assert_allclose(strided, 3 * X, 1e-6)


def test_an_int8_inner_product_with_a_sum_post_op_and_a_scratchpad():
    src, weights, old = whole_numbers(0, 7, 40).astype("int8"), whole_numbers(1, 9, 40).astype("int8"), normal(2, 7, 9)
    options = {"dst": "float32", "scales": {"src": 0.5}, "post_ops": [px.Sum(2), px.Eltwise("relu")]}
    product = px.inner_product(Desc.of(src), weights, **options, device="opencl")
    dst, scratchpad = on_device(old), Memory(Desc((product.scratchpad_size(),), "uint8"), device="opencl")
    product(on_device(src), dst, scratchpad=scratchpad)
    np.testing.assert_allclose(np.asarray(dst), np.maximum(src / 2 @ weights.T + 2 * old, 0), 1e-6)


def test_memory_that_cannot_serve_is_refused():
    src, relu = on_device(X), px.eltwise("relu", X.shape, device="opencl")
    with pytest.raises(ArgumentError, match="created for the CPU"):
        px.eltwise("relu", X.shape)(src)
    with pytest.raises(ArgumentError, match="reorder it first"):
        relu(on_device(X, "nhwc"))
    with src.mapped(), pytest.raises(ArgumentError, match="mapped"):
        relu(src)
    square = on_device(normal(0, 4, 4))
    with pytest.raises(ArgumentError, match="overlaps"):
        px.matmul((4, 4), (4, 4), device="opencl")(square, square, square)
