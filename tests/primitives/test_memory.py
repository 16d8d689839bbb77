"""Layouts, memory objects and reorders."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.primitives import Desc, Memory, reorder

X = np.arange(2 * 19 * 3 * 5, dtype="float32").reshape(2, 19, 3, 5) + 1
TAGS = [None, "nhwc", "cdba", "nChw16c", "nChw8c", "OIhw4i16o4i", "Ohwi16o"]


def filled(array, tag, dtype=None):
    memory = Memory(Desc(array.shape, dtype or array.dtype, tag))
    with memory.mapped() as mapped:
        mapped[...] = array
    return memory


def test_where_blocked_layouts_put_an_element():
    assert filled(X, "nChw8c").storage[1, 2, 1, 4, 2] == X[1, 18, 1, 4]
    assert filled(X, "OIhw4i16o4i").storage[0, 0, 2, 3, 3, 1, 2] == X[1, 14, 2, 3]
    assert Desc(X.shape, "int8", "nChw8c").nbytes == 2 * 24 * 3 * 5
    assert Desc(X.shape, layout="nChw8c") == Desc(X.shape, layout="aBcd8b")
    assert Desc(X.shape, layout="nhwc") == Desc(X.shape, strides=(285, 1, 95, 19))


@pytest.mark.parametrize("target", TAGS)
@pytest.mark.parametrize("source", TAGS[:4])
def test_reorder_moves_every_element_and_zeroes_the_padding(source, target):
    src, dst = filled(X, source), Memory(Desc(X.shape, "float32", target))
    src.storage[src.storage == 0] = dst.storage[...] = np.nan
    assert reorder(src.desc, dst.desc)(src, dst) is dst
    np.testing.assert_array_equal(dst.storage, filled(X, target).storage)


def test_reorder_quantises_and_saturates():
    x, scales = np.array([[0.5, 1.5, 2.5], [-300, 300, np.inf]], "float32"), np.array([1, 0.5, 1], "float32")
    quantise = reorder((2, 3), "int8", scales={"dst": (3,)}, zero_points={"dst": 2})
    assert quantise(src=x, dst_scale=scales).tolist() == [[2, 5, 4], [-128, 127, 127]]
    assert reorder((2, 3), "uint8", scales={"dst": scales})(x).tolist() == [[0, 3, 2], [0, 255, 255]]
    assert reorder((2, 3), "int32")(x * 1e8)[1].tolist() == [-(2**31), 2**31 - 1, 2**31 - 1]
    whole = np.array([2**24 + 1, -5])
    assert reorder(Desc.of(whole), "uint32")(whole).tolist() == [2**24 + 1, 0]


def test_strided_memory_leaves_its_gaps_alone():
    buffer = np.full(10, -1, "float32")
    memory = Memory(Desc((2, 2), strides=(2, 5)), buffer)
    reorder((2, 2), memory.desc)(X[0, 0, :2, :2], memory)
    assert buffer.tolist() == [1, -1, 6, -1, -1, 2, -1, 7, -1, -1]


class Foreign:
    """A tensor of another library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrapped", [lambda array: array, Foreign])
def test_wrapping_copies_nothing(wrapped):
    array = X.copy().transpose(2, 0, 3, 1)[:, ::-1]
    memory = Memory.wrap(wrapped(array))
    assert np.shares_memory(memory.map(), array)
    np.testing.assert_array_equal(memory, array)
    np.testing.assert_array_equal(reorder(memory.desc, Desc(array.shape))(wrapped(array)), array)


def test_mapped_memory_is_not_an_argument():
    memory = filled(X, "nChw8c")
    with memory.mapped(), pytest.raises(gx.Error, match="unmap"):
        reorder(memory.desc, Desc(X.shape))(memory)


@pytest.mark.parametrize(
    "mistake",
    [
        *(lambda tag=tag: Desc(X.shape, layout=tag) for tag in ["nchw8c", "nChw", "nch", "nnhw", "nChw0c", "", "abce"]),
        lambda: Desc((2, -1)),
        lambda: Desc(5),
        lambda: Desc((2, "c"), layout="aB8b"),
        lambda: Desc((2, 2), strides=(1,)),
        lambda: Memory(Desc(("batch",))),
        lambda: Memory(Desc((4,)), np.zeros(3, "float32")),
        lambda: Memory(Desc((4,), strides=(-1,))),
        lambda: Memory.wrap([1, 2]),
    ],
)
def test_mistakes(mistake):
    with pytest.raises(gx.Error):
        mistake()


def test_pytorch_shares_bfloat16():
    torch = pytest.importorskip("torch")
    src = torch.tensor([[-1.5, 2.5], [3, -4]], dtype=torch.bfloat16).T
    dst = torch.empty_like(src)
    assert reorder(Desc.of(src), Desc.of(dst))(src, dst) is dst
    assert dst.tolist() == np.asarray(Memory.wrap(src)).tolist() == [[-1.5, 3], [2.5, -4]]
