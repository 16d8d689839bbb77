"""Reading files: what loads, and how a bad one is refused."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphexec as gx
from graphexec import errors
from tests.arrays import noise
from tests.onnx.models import ints, one_node, parse, run

WEIGHTS, X = noise(40, 50), noise(2, 40)


def product():
    return parse("(float[N, 40] x) => (float[N, 50] y) { y = MatMul(x, w) }", w=WEIGHTS)


def assert_multiplies(model):
    np.testing.assert_allclose(model.run({"x": X})["y"], X @ WEIGHTS, atol=1e-4)


def with_external_data(folder, location="weights.bin", **entries):
    """The model's path. Its weights lie 3 bytes into the file weights.bin."""
    model = product()
    (tensor,) = model.graph.initializer
    (folder / "weights.bin").write_bytes(b"pad" + tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, "offset": "3", **entries}.items():
        tensor.external_data.add(key=key, value=value)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_every_form_of_a_model(tmp_path):
    path = tmp_path / "мой 模型 1.onnx"
    onnx.save(product(), path)
    future = product()
    future.ir_version = 999
    models = [gx.load(form) for form in (path, str(path), path.read_bytes(), product(), future)]
    path.write_bytes(b"overwritten")
    for model in models:
        assert_multiplies(model)


def test_external_data_is_not_needed_after_loading(tmp_path):
    model = gx.load(with_external_data(tmp_path))
    (tmp_path / "weights.bin").unlink()
    assert_multiplies(model)


@pytest.mark.posix
def test_links_into_a_sibling_folder(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots"
    blobs.mkdir(), snapshot.mkdir()
    with_external_data(blobs)
    for index, name in enumerate(["model.onnx", "weights.bin"]):
        (blobs / name).rename(blobs / str(index))
        (snapshot / name).symlink_to(f"../blobs/{index}")
    assert_multiplies(gx.load(snapshot / "model.onnx"))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "is missing"),
        ({"location": "../secret.bin"}, "outside the model's folder"),
        pytest.param({"location": "link.bin"}, "outside the model's folder", marks=pytest.mark.posix),
        ({"offset": "4"}, "too short"),
        ({"offset": "-1"}, "has the offset"),
        ({"length": "12"}, "holds 12 bytes"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "secret.bin").write_bytes(bytes(9000))
    if entries.get("location") == "link.bin":
        (folder / "link.bin").symlink_to(tmp_path / "secret.bin")
    with pytest.raises(gx.Error, match=message):
        gx.load(with_external_data(folder, **entries))


def test_external_data_of_length_0_is_the_whole_tensor(tmp_path):
    assert_multiplies(gx.load(with_external_data(tmp_path, length="0")))


def test_the_parts_of_a_message_are_merged():
    first, second = product(), onnx.ModelProto()
    second.graph.initializer.append(first.graph.initializer.pop())
    assert_multiplies(gx.load(first.SerializeToString() + second.SerializeToString()))


def test_an_attribute_is_the_field_that_its_type_names():
    model, feeds = one_node("Transpose", [noise(1, 2, 3)], perm=[0, 2, 1], __note="ignored")
    for attribute in model.graph.node[0].attribute:
        attribute.f = attribute.i = 0
    assert run(model, **feeds)[0].shape == (1, 3, 2)


def test_without_the_default_opset_the_newest_applies():
    model, feeds = one_node("Softmax", [noise(2, 3, 4)])
    del model.opset_import[0]
    np.testing.assert_allclose(run(model, **feeds)[0].sum(2), 1, atol=1e-6)


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(errors.FileError, match="by its path"):
        gx.load(with_external_data(tmp_path).read_bytes())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "it is empty"),
        (product().SerializeToString()[:3000], "it is cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git-LFS pointer"),
        (b"\n<!DOCTYPE html><html>Not found</html>", "HTML page"),
        (onnx.printer.to_text(product()).encode(), "text formats"),
        (str(product()).encode(), "text formats"),
        (b'{\n  "ir_version": "10"}', "JSON"),
        (b"\x14\0\0\0ORTM\0\0\x08\0", "own .ort format"),
        (b"\xff" * 99, "not in protobuf's format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_model(tmp_path, contents, message):
    (tmp_path / "model.onnx").write_bytes(contents)
    for form in (contents, tmp_path / "model.onnx"):
        with pytest.raises(errors.ModelError, match=message):
            gx.load(form)


@pytest.mark.posix
def test_paths_that_are_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "absent.onnx", tmp_path, tmp_path / "pipe", "a\0b"):
        with pytest.raises(errors.FileError, match="cannot read"):
            gx.load(path)


def function(name, body):
    return f'<domain: "local", opset_import: ["" : 21, "local" : 1]> {name} (a) => (b) {{ {body} }}'


def unary(body, **rest):
    return parse(f"(float[?] x) => (float[?] y) {{ {body} }}", **rest)


def misshapen(*dims):
    model = product()
    model.graph.initializer[0].dims[:] = dims
    return model


CHAIN = [function(f"F{level}", f"b = local.F{level + 1}(a)") for level in range(70)]
DOUBLING = [function(f"F{level}", f"c = local.F{level + 1}(a) b = local.F{level + 1}(c)") for level in range(40)]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (unary("a = Add(x, y) y = Neg(a)"), "cycle"),
        (unary("y = Add(x, ghost)"), "'ghost', which nothing defines"),
        (unary("z = Neg(x)"), "'y', which nothing defines"),
        (unary("y = Neg(x) y = Abs(x)"), "'y' is defined twice"),
        (unary("y = local.F(x)", functions=function("F", "b = local.F(a)")), "'F' is recursive"),
        (unary("y = local.F0(x)", functions=" ".join(CHAIN)), "nested more than"),
        (unary("y = local.F0(x)", functions=" ".join(DOUBLING)), "expand to more than"),
        (unary("a = Foo(x) b = local.Bar(a) y = Neg<odd=1>(b)"), "'Foo', 'Neg with odd', 'local.Bar'"),
        (
            unary("""a = com.microsoft.Attention<do_rotary=1>(x, x)
                y = DequantizePacked<format="gguf:iq1_s">(a)"""),
            "Packed with the format gguf:iq1_s', '.*Attention with do_rotary'",
        ),
        (unary("y = com.microsoft.MultiHeadAttention(x, , , , , , , , , x)"), "with cache_indirection'$"),
        (unary("y = com.microsoft.RotaryEmbedding<scale=2.0, is_packed_batching=0>(x)"), ": '[\\w.]* with scale'$"),
        (unary("y = Softmax(x, x, x)"), "Softmax with more than . inputs"),
        (unary("y = Dropout(x)", opset=6), "Dropout with is_test=0"),
        (unary("y = BatchNormalization(x, x, x, x, x)", opset=6), "BatchNormalization with is_test=0"),
        (unary("y = Add<broadcast=1, axis=0>(x, x)", opset=6), "Add with axis"),
        (unary("y = Selu(x)", opset=5), "the defaults of opset 1"),
        (misshapen(40, 51), "'w' holds 8000 bytes"),
        (misshapen(2**40, 2**10), "'w' holds 8000 bytes"),
        (misshapen(-40, -50), "impossible shape"),
        (misshapen(40, 50, *[1] * 40), "42 dimensions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_at_load(model, message):
    with pytest.raises(gx.Error, match=message):
        gx.load(model)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Softmax", [X], {"axis": 2}),
        ("Transpose", [X], {"perm": [0, 0]}),
        ("Concat", [X], {"axis": "one"}),
        ("Cast", [X], {"to": 99}),
        ("Add", [X], {}),
        ("MaxPool", [X[None]], {"kernel_shape": [2], "strides": [0]}),
        ("Conv", [X[None], noise(3, 2, 1)], {"group": -1}),
        ("Conv", [X[None], noise(3, 2, 1)], {"pads": [1]}),
        ("DepthToSpace", [X[None, None]], {"blocksize": 0}),
        ("Reshape", [X, ints(80, *[1] * 40)], {}),
    ],
)
def test_attributes_out_of_range_name_the_node(operator, inputs, attributes):
    model, feeds = one_node(operator, inputs, name="culprit", **attributes)
    with pytest.raises(gx.Error, match=rf"'culprit' \({operator}\)"):
        run(model, **feeds)


@pytest.mark.parametrize("body", ["y = ConstantOfShape(shape)", "a = ConstantOfShape(shape) y = CumSum(a, axis)"])
def test_a_terabyte_is_refused(body):
    with pytest.raises(errors.OutOfMemoryError):
        run(unary(body, shape=ints(2**38), axis=np.int64(0)), x=noise(1))


def test_functions_take_attributes_and_nodes_come_in_any_order():
    leaky = """<domain: "local", opset_import: ["" : 21]>
        Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    model = unary("y = local.Leaky(a) a = local.Leaky<slope=0.25>(x)", functions=leaky)
    assert run(model, x=np.array([-8, 3], np.float32))[0].tolist() == [-1, 3]


@pytest.mark.parametrize("code", [code for code in onnx.TensorProto.DataType.values() if code not in (0, 8)])
@pytest.mark.parametrize("raw", [False, True])
def test_each_way_to_store_each_element_type(code, raw):
    array = np.array([1, 0, 1, -1, 2]).astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, [5], array)
    graph = helper.make_graph([], "g", [], [helper.make_tensor_value_info("w", code, [5])], [tensor])
    (got,) = run(helper.make_model(graph))
    assert got.dtype == array.dtype and got.tobytes() == numpy_helper.to_array(tensor).tobytes()


@pytest.mark.parametrize("indices", [ints(1, 5), ints([0, 1], [1, 2])])
def test_sparse_initializers(indices):
    model = parse("() => (int64[2, 3] y) { y = Neg(w) }")
    values = numpy_helper.from_array(ints(7, 8), "w")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3]))
    assert run(model)[0].tolist() == [[0, -7, 0], [0, 0, -8]]


def quantised_product():
    g = gx.Graph()
    x = gx.dequantize(gx.quantize(g.input("x", (1, 40), "float32"), 0.5), 0.5)
    g.output("y", gx.quantize(x @ gx.dequantize(g.constant(np.ones((40, 8), np.int8)), 0.25), 2.0))
    return g


@pytest.mark.parametrize("save", [lambda path: onnx.save(product(), path), lambda path: quantised_product().save(path)])
def test_loading_imports_nothing_heavy(tmp_path, save):
    save(tmp_path / "model.onnx")
    script = """if True:
        import sys, numpy, graphexec.onnxruntime as runtime
        runtime.InferenceSession(sys.argv[1]).run(None, {"x": numpy.ones((1, 40), "float32")})
        assert not {"onnx", "google.protobuf", "ml_dtypes", "rich"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.onnx"], check=True)
