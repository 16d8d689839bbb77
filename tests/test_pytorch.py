"""`torch.compile` with this backend gives what eager PyTorch gives. An export takes a second, so few are made."""

import gc
import subprocess
import sys
import tomllib
import weakref
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest

import graphexec as gx

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
from torch import nn  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from graphexec.pytorch import FallbackWarning, compile_graph, models  # noqa: E402
from graphexec.pytorch.tensors import borrowed  # noqa: E402
from graphexec.pytorch.weights import copy_of  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::graphexec.pytorch.FallbackWarning")


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def compiled(function, **options):
    return torch.compile(function, backend=compile_graph, **options)


def network():
    return nn.Sequential(
        nn.Linear(48, 64), nn.BatchNorm1d(64), nn.LeakyReLU(0.3), nn.Dropout(), nn.Linear(64, 5)
    ).eval()


@pytest.fixture
def plans(monkeypatch):
    """The plans that have been compiled."""
    made = []
    lower = gx.cpu.Cpu.lower
    monkeypatch.setattr(gx.cpu.Cpu, "lower", lambda *arguments: made.append(lower(*arguments)) or made[-1])
    return made


def test_the_entry_point_needs_no_import_and_graphexec_no_torch():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    group = "torch_dynamo_backends"
    assert EntryPoint("graphexec", project["entry-points"][group]["graphexec"], group).load() is compile_graph
    subprocess.run([sys.executable, "-c", "import sys, graphexec; assert 'torch' not in sys.modules"], check=True)


def test_sizes_that_vary_share_a_plan_and_the_packed_weights(plans):
    module = network()
    fast = compiled(module)
    for rows in (40, 50, 60, 7):
        x = torch.randn(48, rows).T
        assert_close(fast(x), module(x))
    fixed, varying = (lowered.plan.holdings for lowered in plans)
    assert fixed == varying


def test_python_numbers_may_vary():
    def function(x, count, scale):
        return x[:count] * scale + torch.arange(count)[:, None], x.shape[0] * 2

    fast = compiled(function, dynamic=True)
    for arguments in [(torch.randn(9, 3), 4, 0.5), (torch.randn(8, 3), 6, 0.5), (torch.randn(8, 3), 6, 2.0)]:
        assert_close(fast(*arguments), function(*arguments))


@pytest.mark.filterwarnings("ignore::graphexec.pytorch.FallbackWarning")
def test_the_item_of_a_tensor_is_not_fixed():
    fast = compiled(lambda x, scale: x * scale.item(), fullgraph=True)
    assert [fast(torch.ones(1), torch.tensor(scale)).item() for scale in (2.0, 3.0)] == [2, 3]


def test_each_way_of_changing_a_parameter_is_seen(plans):
    module = network()
    fast = compiled(module)
    x = torch.randn(6, 48)
    weight = module[0].weight
    array = np.ones((64, 48), np.float32)

    def step():
        weight.grad = torch.ones_like(weight)
        torch.optim.Adam([weight], 0.1, fused=True).step()

    changes = [
        step,
        lambda: module.load_state_dict(network().state_dict()),
        lambda: weight.data[3, 5].add_(9),
        lambda: module[1].running_mean.data.add_(1),
        lambda: setattr(weight, "data", torch.from_numpy(array)),
        lambda: array.fill(0.25),
        lambda: weight[3, 5].add_(9),
        lambda: setattr(module[4], "weight", nn.Parameter(torch.randn(5, 64))),
    ]
    fast(x)
    for change in changes:
        change()
        for _ in range(2):  # the second call packs
            assert_close(fast(x), module(x), atol=1e-4, rtol=1e-4)
    count = len(plans)
    for _ in range(3):
        weight.mul_(2)
        assert_close(fast(x), module(x), atol=1e-3, rtol=1e-4)
    assert len(plans) == count


def mapped_from_a_file(module, tmp_path):
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    module.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)


def mapped_and_viewed(module, tmp_path):
    mapped_from_a_file(module, tmp_path)
    return module[0].weight.detach().numpy()


def from_a_memmap(module, tmp_path):
    np.save(tmp_path / "weight.npy", module[0].weight.detach().numpy())
    array = np.load(tmp_path / "weight.npy", mmap_mode="c")
    module[0].weight = nn.Parameter(torch.from_numpy(array))
    return array


def from_a_mapped_tensor(module, tmp_path):
    mapped_from_a_file(module, tmp_path)
    original = module[0].weight.detach()
    module[0].weight = nn.Parameter(torch.from_dlpack(original))
    return original


def viewed_once(module, tmp_path):
    module[0].weight.detach().numpy()


SHARINGS = {
    "a file": (mapped_from_a_file, True),
    "a view that is gone": (viewed_once, True),
    "a NumPy view": (lambda module, _: module[0].weight.detach().numpy(), False),
    "a NumPy view of a file": (mapped_and_viewed, False),
    "a copy-on-write memmap": (from_a_memmap, False),
    "another tensor's part of a file": (from_a_mapped_tensor, False),
    "DLPack": (lambda module, _: np.from_dlpack(module[0].weight.detach()), False),
    "other processes": (lambda module, _: module.share_memory()[0].weight.data, False),
}


@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_write_to_one_element_of_shared_memory_is_seen(sharing, tmp_path, monkeypatch):
    share, can_be_packed = SHARINGS[sharing]
    copied = []
    monkeypatch.setattr("graphexec.pytorch.models.copy_of", lambda t: copied.append(id(t)) or copy_of(t))
    module = network()
    view = share(module, tmp_path)
    fast = compiled(module)
    x = torch.randn(6, 48)
    for _ in range(2):
        for _ in range(3):
            assert_close(fast(x), module(x))
        (module[0].weight.data if view is None else view)[5, 17] += 3
        assert view is None or view[5, 17] == module[0].weight[5, 17]
    assert (id(module[0].weight) in copied) == can_be_packed or sys.platform != "linux"


def test_modules_that_share_a_graph_keep_their_own_weights(plans):
    modules = [network(), network()]
    call = compiled(lambda module, x: module(x))
    x = torch.randn(6, 48)
    for _ in range(3):
        for module in modules:
            module[0].weight.data_ptr()  # write access that is not used
            assert_close(call(module, x), module(x))
    assert len(plans) <= 3
    storage = weakref.ref(modules.pop(0)[4].weight.untyped_storage())
    gc.collect()
    assert storage() is None


def test_a_change_is_seen_by_each_graph_of_a_module():
    layer = nn.Linear(8, 8)
    first, second = compiled(lambda x: layer(x)), compiled(lambda x: -layer(x))
    x = torch.randn(2, 8)
    for _ in range(2):
        assert_close((first(x), second(x)), (layer(x), -layer(x)))
        layer.weight.data.add_(1)


def test_the_fast_paths_of_attention():
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    before = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True).eval()
    after = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()

    def function(x, padding, causal):
        x = after(before(x, src_key_padding_mask=padding), causal)
        x = nn.functional.scaled_dot_product_attention(x, x, x, ~padding[:, None])
        return attention(x, x, x, padding, attn_mask=causal), attention(x, x, x, need_weights=False)

    arguments = torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[2], [4]]), torch.ones(5, 5).triu(1).bool()
    assert_close(compiled(function)(*arguments), function(*arguments))


def test_views_stay_views():
    def function(x):
        y = x.exp()
        return x[1:], y, y[:, 1]

    fast = compiled(function, dynamic=True)
    for x in (torch.randn(4, 3), torch.randn(7, 5)):
        rest, y, column = fast(x)
        assert_close((rest, y, column), function(x))
        assert (rest.data_ptr(), column.data_ptr()) == (x[1].data_ptr(), y[0, 1].data_ptr())


def test_bfloat16_goes_in_and_out_where_it_lies():
    x = torch.randn(3, 4).bfloat16()
    assert borrowed(x.T).ctypes.data == x.data_ptr()
    assert_close(compiled(lambda x: x.T * 2, options={"precision": "fast"})(x), x.T * 2)
    x.resize_(99)


@torch.library.custom_op("tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.add_(1) * 2, "writes to an input"),
        (lambda x: twice(x) + 1, "does not export"),
        (lambda x: nn.functional.dropout(x) + 1, "random"),
        (lambda x: x + torch.ones(3, device="meta").numel(), "meta"),
        (lambda x: torch.fft.fft(x), "complex64"),
    ],
)
def test_what_cannot_run_here_runs_in_pytorch(function, reason):
    def outcome(function):
        torch.manual_seed(0)
        x = torch.ones(8)
        return function(x), function(x), x

    with pytest.warns(FallbackWarning, match=reason) as warnings:
        assert_close(outcome(compiled(function)), outcome(function))
    assert sum(warning.category is FallbackWarning for warning in warnings) == 1


def test_gradients_come_from_pytorch():
    layer = nn.Linear(3, 2)
    with torch.enable_grad(), pytest.warns(FallbackWarning, match="no_grad"):
        compiled(layer)(torch.ones(4, 3)).sum().backward()
    assert layer.bias.grad.tolist() == [4, 4]


def test_a_wrong_first_result_is_not_given(monkeypatch):
    run = models.Models.run
    monkeypatch.setattr(models.Models, "run", lambda *arguments: [y + 1 for y in run(*arguments)])
    with pytest.warns(FallbackWarning, match="differed"):
        assert compiled(lambda x: x * 2)(torch.ones(1)).item() == 2


def test_a_bad_index_is_the_callers_error_and_spoils_nothing():
    table = nn.Embedding(4, 2)
    fast = compiled(lambda ids: table(ids) * 2)
    fast(torch.tensor([1]))
    with pytest.raises(IndexError):
        fast(torch.tensor([4]))
    table.weight.data[3] = 7
    assert fast(torch.tensor([3])).tolist() == [[14, 14]]


@pytest.mark.parametrize("options", [{"speed": 1}, {"precision": "half"}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(RuntimeError, match=next(iter(options))):
        compiled(lambda x: x * 2, options=options)(torch.ones(1))


def test_load_takes_exported_programs():
    module = network()
    exported = torch.export.export(module, (torch.randn(3, 48),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    x = torch.randn(9, 48)
    for program in (exported, torch.onnx.export(exported, verbose=False)):
        (y,) = gx.load(program).run({"input": x}).values()
        assert_close(torch.from_numpy(y), module(x))
    with pytest.raises(gx.Error, match=r"torch.compile.*torch.export.export"):
        gx.load(module)
    with pytest.raises(gx.Error, match="writes to"):
        gx.load(torch.export.export(nn.BatchNorm1d(48), (x,)))
