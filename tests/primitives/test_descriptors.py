"""What a description may leave open: the layout, strides, the dtype that a sum reads, and unused arguments."""

import numpy as np
import pytest

import graphexec as gx
from graphexec import primitives as px
from graphexec.ir.dtypes import as_dtype
from graphexec.primitives import Desc
from tests.primitives.test_execution import whole

IMAGE, FILTERS = whole(2, 8, 6, 6), whole(8, 8, 3, 3)


def anyhow(*shape):
    return Desc(shape, layout="any")


@pytest.mark.parametrize("create", [px.convolution, px.deconvolution])
def test_a_convolution_chooses_channels_last(create):
    chosen = create(anyhow(*IMAGE.shape), anyhow(*FILTERS.shape), dst=anyhow(*IMAGE.shape), padding=1)
    assert chosen.inputs["src"] == chosen.outputs["dst"] == Desc(IMAGE.shape, layout="nhwc")
    src, weights = (px.reorder(x.shape, chosen.inputs[name])(x) for name, x in (("src", IMAGE), ("weights", FILTERS)))
    dst = chosen(src, weights, px.Memory(chosen.outputs["dst"]))
    np.testing.assert_allclose(dst, create(IMAGE.shape, FILTERS.shape, padding=1)(IMAGE, FILTERS), atol=1e-3)


def test_other_tensors_follow_the_first_source():
    blocked = Desc(IMAGE.shape, layout="nChw8c")
    added = px.binary("add", blocked, anyhow(*IMAGE.shape), anyhow(*IMAGE.shape))
    assert added.inputs["src_1"] == added.outputs["dst"] == blocked
    product = px.inner_product(Desc(IMAGE.shape, layout="nhwc"), anyhow(3, 8, 6, 6), anyhow(3), anyhow(2, 3))
    assert [str(desc.layout) for desc in (product.inputs | product.outputs).values()] == ["acdb", "acdb", "a", "ab"]
    assert px.matmul(anyhow("m", 4), anyhow(4, 5)).inputs["src"] == Desc(("m", 4))


@pytest.mark.parametrize("desc", [anyhow(2, 3), Desc((2, 3), strides=("ld", 1))])
def test_memory_needs_a_whole_description(desc):
    with pytest.raises(gx.Error, match=r"any|fixed"):
        px.Memory(desc)


@pytest.mark.parametrize(("strides", "layout"), [((4, 1), "ab"), ((9, 1), "ab"), (("ld", 1), "ab"), ((1, "ld"), "ba")])
def test_strides_with_sizes_that_vary(strides, layout):
    weights = whole(4, 4)
    desc = Desc(("m", 4), strides=strides)
    assert str(desc.layout) == layout
    product = px.matmul(desc, weights, dst=desc)
    for rows in (1, 5):
        src, around = whole(7, 9)[:rows, :4], np.zeros((7, 9), "float32", order="C" if layout == "ab" else "F")
        product(src, around[:rows, :4])
        np.testing.assert_array_equal(around, np.pad(src @ weights, [(0, 7 - rows), (0, 5)]))


@pytest.mark.parametrize(("held", "stored"), [("int8", "uint8"), ("int32", "float32"), ("bfloat16", "float16")])
def test_a_sum_reads_the_destination_as_its_own_dtype(held, stored):
    x, weights, before = whole(5, 4, low=2), whole(4, 40, low=1), whole(5, 40)
    product = px.matmul(x.shape, weights, dst=stored, post_ops=[px.Sum(2, dtype=held)])
    dst = before.astype(as_dtype(held)).view(stored)
    np.testing.assert_array_equal(product(x, dst), x @ weights + 2 * before)
    assert "cannot read the bits" in px.why_unsupported(px.matmul, (2, 2), (2, 2), post_ops=[px.Sum(dtype="int8")])


def test_one_dict_serves_every_form_of_a_layer():
    x, weights, upstream = whole(2, 3), whole(3, 4), whole(2, 4)
    forward = px.matmul(x.shape, weights.shape, post_ops=[px.Binary("add", (4,))])
    given = {"src": x, "weights": weights, "post_op_0": whole(4), "diff_dst": upstream, "workspace": None}
    np.testing.assert_array_equal(forward(**given, bias=None, src_scale=None), x @ weights + whole(4))
    np.testing.assert_array_equal(forward.backward()(**given, dst=upstream), upstream @ weights.T)
    with pytest.raises(gx.Error, match='no argument "src_scale"'):
        forward(**given, src_scale=2.0)


def test_an_output_may_speak_the_first_dlpack_protocol():
    class Tensor:
        array = np.zeros(3, np.float32)

        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    px.eltwise("abs", (3,))(np.float32([-1, 2, -3]), Tensor())
    assert Tensor.array.tolist() == [1, 2, 3]
