"""The cache gives the bits that a compiler would, is never used for something else, and survives any damage."""

import itertools
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphexec as gx
from graphexec.disk_cache import archive, identity
from graphexec.errors import ArgumentError
from graphexec.plan import front
from graphexec.system import TRACKS_CHANGES
from tests.arrays import noise
from tests.onnx.models import ints, parse
from tests.serving.models import LOADERS, assert_same, encoder, tokens
from tests.stream import decoders

WIDE = 768  # its weights are mapped, where those of the usual encoder are copied


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def compiled(monkeypatch):
    """Grows by one for each plan that is compiled."""
    traced, trace = [], front.trace
    monkeypatch.setattr(front, "trace", lambda *arguments: traced.append(None) or trace(*arguments))
    return traced


def product(w):
    return parse("(float[N, K] x) => (float[N, M] y) { y = MatMul(x, w) }", w=w)


def total_bytes(cache):
    return sum(file.stat().st_size for file in cache.iterdir())


BRANCHES = """(bool c, float[N, 40] x) => (float[N, 40] y) {
    y = If<then_branch=a () => (float[N, 40] p) { p = MatMul(x, w) },
           else_branch=b () => (float[N, 40] q) { q = Neg(x) }>(c) }"""
LOOP = """(int64 n, float[N, 40] x) => (float[N, 40] y) {
    y = Loop<body=b (int64 i, bool c, float[N, 40] h) => (bool d, float[N, 40] g) { d = Identity(c)  g = MatMul(h, w) }>
        (n, , x) }"""
SQUARE, ROWS = noise(40, 40), noise(3, 40)
MODELS = {  # with the requests that each gets
    "one graph": (encoder(WIDE), [tokens(), tokens() | {"gain": noise(1, 1)}, tokens(1, 5)]),
    "convolutions": (
        parse("(float[1, 32, H, W] x) => (float[] y) { c = Conv(x, w)  y = Gelu(c) }", w=noise(32, 32, 3, 3)),
        [{"x": noise(1, 32, 20, 20)}],
    ),
    "a step in NumPy": (
        parse("(float[N, M, M] x) => (float[] y) { t = Trilu(x)  d = Det(t)  y = Tile(d, two) }", two=ints(2)),
        [{"x": noise(2, 3, 3)}, {"x": noise(5, 4, 4)}],
    ),
    "switches": (parse(BRANCHES, w=SQUARE), [{"c": np.array(c), "x": ROWS} for c in (True, False)]),
    "a loop": (parse(LOOP, w=SQUARE), [{"n": np.array(n), "x": ROWS} for n in (3, 1)]),
    "shapes from data": (
        parse("(float[N, 40] x, int64[2] s) => (float[] y) { h = MatMul(x, w)  y = Reshape(h, s) }", w=SQUARE),
        [{"x": ROWS, "s": ints(*shape)} for shape in ((6, 20), (-1, 8))],
    ),
    "strings": (
        parse("(string[N] x) => (bool[N] y) { e = Equal(x, s)  y = Not(e) }", s=np.array(["a", "é"], object)),
        [{"x": np.array(["b", "é"], object)}],
    ),
    "bfloat16": (
        parse("(float[N, 40] x) => (bfloat16[N, 40] y) { h = MatMul(x, w)  y = Cast<to=16>(h) }", w=SQUARE),
        [{"x": ROWS}],
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_later_load_compiles_nothing_and_gives_the_same_bits(kind, cache, compiled):
    proto, requests = MODELS[kind]
    expected = list(map(gx.load(proto).run, requests))
    for is_warm in (False, True):
        compiled.clear()
        for outputs, wanted in zip(map(gx.load(proto, cache=cache).run, requests), expected, strict=True):
            assert_same(outputs, wanted)
        assert bool(compiled) != is_warm


def test_the_variable_serves_sessions_too(cache, compiled, monkeypatch):
    monkeypatch.setenv("GRAPHEXEC_CACHE", str(cache))
    first, second = (LOADERS["drop-in"](encoder()).run(tokens()) for _ in range(2))
    assert_same(first, second)
    assert len(compiled) == 1


PROGRAMS = {
    "load": "import graphexec; graphexec.load('m.onnx', cache='cache').run(dict(np.load('in.npz')))",
    "session": "import graphexec.onnxruntime as rt; rt.install(cache='cache')\n"
    "rt.InferenceSession('m.onnx').run(None, dict(np.load('in.npz')))",
    "command": "from graphexec.cli import main; assert main('run m.onnx -i in.npz --cache cache'.split()) == 0",
}


@pytest.mark.parametrize(("program", "kind"), [("load", "a loop"), *((program, "one graph") for program in PROGRAMS)])
def test_a_hit_imports_no_compiler(program, kind, tmp_path, monkeypatch):
    proto, (feeds, *_) = MODELS[kind]
    onnx.save(proto, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **feeds)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    heavy = {"networkx", "onnx", "graphexec.rewrite", "graphexec.plan.lowering"}
    script = f"import sys, numpy as np\n{PROGRAMS[program]}\nprint(bool(sys.modules.keys() & {heavy}))"
    for imports_them in ("True", "False"):
        result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
        assert result.stdout.split()[-1:] == [imports_them], result.stderr


def test_a_stream_starts_from_the_cache(cache, compiled, monkeypatch):
    def logits():
        stream = gx.load(decoders.decoder(next(iter(decoders.SPELLINGS))), cache=cache).stream()
        return [stream.run(decoders.feeds(np.ones((1, 6), np.int64), *cut)) for cut in ((0, 5), (5, 6))]

    expected = logits()
    compiled.clear()
    monkeypatch.setattr("graphexec.stream.runners.trace", None)
    for outputs, wanted in zip(logits(), expected, strict=True):
        assert_same(outputs, wanted)
    assert not compiled


def test_plans_share_their_weights_across_loads(cache):
    gx.load(encoder(WIDE), cache=cache).run(tokens())
    before = total_bytes(cache)
    gx.load(encoder(WIDE), cache=cache, threads=3).run(tokens() | {"gain": noise(1, 1)})
    assert before < total_bytes(cache) < before + WIDE * WIDE


def test_errors_name_the_node_without_its_graph(cache):
    gx.load(encoder(), cache=cache).run(tokens())
    with pytest.raises(gx.Error, match=r"'embed'.*index 77 "):
        gx.load(encoder(), cache=cache).run(tokens() | {"ids": np.full((3, 40), 77)})


@pytest.mark.parametrize("settled", [False, True])
@pytest.mark.parametrize("external", [False, True])
def test_a_file_that_changes_but_keeps_its_size_and_time(cache, tmp_path, monkeypatch, external, settled):
    if settled:
        monkeypatch.setattr(identity, "_SETTLING_NS", -(10**9))
    path, changed = tmp_path / "m.onnx", tmp_path / ("data" if external else "m.onnx")
    for scale in (1, 2, 1):
        (tmp_path / "data").unlink(missing_ok=True)
        before = path.stat().st_ctime_ns if path.exists() else 0
        onnx.save(product(scale * np.eye(40, dtype="f")), path, save_as_external_data=external, location="data")
        os.utime(changed, (1000, 1000))
        while TRACKS_CHANGES and changed.stat().st_ctime_ns <= before:  # a coarse clock has to tick
            os.utime(changed, (1000, 1000))
        np.testing.assert_array_equal(gx.load(path, cache=cache).run({"x": ROWS})["y"], scale * ROWS)


@pytest.mark.posix
def test_the_file_may_go_once_it_is_loaded(cache, tmp_path):
    onnx.save(encoder(WIDE), tmp_path / "m.onnx")
    gx.load(tmp_path / "m.onnx", cache=cache).run(tokens())
    model, other = gx.load(tmp_path / "m.onnx", cache=cache), tokens() | {"gain": noise(1, 1)}
    first = model.run(tokens())
    (tmp_path / "m.onnx").write_bytes(b"")
    shutil.rmtree(cache)
    assert_same(model.run(other), gx.load(encoder(WIDE)).run(other))
    assert_same(model.run(tokens()), first)
    assert_same(pickle.loads(pickle.dumps(model)).run(tokens()), first)


@pytest.mark.parametrize("change", ["precision", "threads", "outputs", "version", "variable", "cpu"])
def test_an_entry_serves_only_what_it_was_made_for(change, cache, compiled, monkeypatch):
    gx.load(encoder(), threads=1, cache=cache).run(tokens())
    if change == "version":
        monkeypatch.setattr(gx, "__version__", "99")
    if change == "variable":
        monkeypatch.setenv("GRAPHEXEC_ISA", "portable")
    if change == "cpu":
        monkeypatch.setattr("graphexec._kernels.runtime.cpu_info.L2_BYTES", 1)
    options = {"precision": "fast" if change == "precision" else "float32", "threads": 1 + (change == "threads")}
    gx.load(encoder(), cache=cache, **options).run(tokens(), ["q"] if change == "outputs" else None)
    assert len(compiled) == 2


DAMAGE = {
    "emptied": lambda contents: b"",
    "truncated": lambda contents: contents[:-1],
    "half written": lambda contents: contents[: len(contents) // 2].ljust(len(contents), b"\0"),
    "one byte": lambda contents: contents[:20] + bytes([contents[20] ^ 64]) + contents[21:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["locations", "model", "plan", "weights"])
def test_a_damaged_file_is_rebuilt(suffix, damage, cache, compiled):
    proto = MODELS["one graph"][0]
    expected = gx.load(proto, cache=cache).run(tokens())
    (file,) = cache.glob(f"*.{suffix}")
    damaged = DAMAGE[damage](file.read_bytes())
    file.write_bytes(damaged)
    assert_same(gx.load(proto, cache=cache).run(tokens()), expected)
    compiled.clear()
    assert_same(gx.load(proto, cache=cache).run(tokens()), expected)
    assert not compiled
    assert file.read_bytes() != damaged


def fill(cache, largest_file):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    return gx.load(MODELS["one graph"][0], cache=cache).run(tokens())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("largest_file", [0, 1 << 20, 1 << 40], ids=["no room", "little room", "room"])
@pytest.mark.posix
def test_processes_fill_it_at_once(cache, largest_file):
    expected = gx.load(MODELS["one graph"][0]).run(tokens())
    with multiprocessing.get_context("fork").Pool(3) as processes:
        for outputs in processes.starmap(fill, [(cache, largest_file)] * 3, chunksize=1):
            assert_same(outputs, expected)
    assert not list(cache.glob("*.partial"))
    assert len(list(cache.glob("*.weights"))) == (largest_file == 1 << 40)
    assert_same(gx.load(MODELS["one graph"][0], cache=cache).run(tokens()), expected)


def die_while_writing(cache, count):
    write, writes = archive.write, itertools.count(1)

    def dying(file, arrays, text):
        write(file, arrays, text)
        if next(writes) == count:
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    archive.write = dying
    fill(cache, 1 << 40)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("count", [1, 2, 3, 4], ids=["model", "locations", "weights", "plan"])
@pytest.mark.posix
def test_a_process_is_killed_while_it_writes(cache, count, monkeypatch):
    process = multiprocessing.get_context("fork").Process(target=die_while_writing, args=(cache, count))
    process.start()
    process.join()
    assert len(list(cache.glob("*.partial"))) == 1
    monkeypatch.setattr("graphexec.disk_cache.folder._ABANDONED_SECONDS", -1)
    proto = MODELS["one graph"][0]
    assert_same(gx.load(proto, cache=cache).run(tokens()), gx.load(proto).run(tokens()))
    assert not list(cache.glob("*.partial"))


def test_a_folder_that_cannot_be_made_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert_same(gx.load(encoder(), cache=tmp_path / "file/cache").run(tokens()), gx.load(encoder()).run(tokens()))


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o770])
@pytest.mark.posix
def test_a_folder_that_others_can_write_to_is_refused(cache, mode):
    cache.mkdir()
    cache.chmod(mode)
    with pytest.raises(ArgumentError, match="other users can write"):
        gx.load(encoder(), cache=cache)


def test_the_least_used_files_go_and_other_files_stay(cache, compiled, monkeypatch):
    monkeypatch.setenv("GRAPHEXEC_CACHE_GIB", str(1 / 1024))
    cache.mkdir(0o700)
    (cache / "notes.plan").write_text("mine")
    for seed in range(1, 9):
        for each in (seed, 0):
            gx.load(product(noise(40, 1000, seed=each)), cache=cache).run({"x": ROWS})
        assert total_bytes(cache) <= 1 << 20
    assert len(compiled) == 9
    assert (cache / "notes.plan").read_text() == "mine"


def test_a_seed_starts_its_stream_in_each_load(cache):
    proto = parse("(float[N] x) => (float[N] y) { y = RandomNormalLike<seed=1.0>(x) }")
    draws = [
        [model.run({"x": noise(4)})["y"] for _ in range(2)]
        for model in (gx.load(proto, cache=c) for c in ("", cache, cache))
    ]
    np.testing.assert_array_equal(draws[1:], draws[:2])
