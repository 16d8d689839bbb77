"""What only a process of its own can try. Run as `python -m tests.serving.scenarios NAME LOADER`."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time

import numpy as np

import graphexec as gx
from tests.onnx.models import ints, parse
from tests.serving.models import LOADERS, assert_same, encoder, slow, tokens

SMALL, LARGE = {"x0": np.eye(3, dtype=np.float32)}, {"x0": np.zeros((4000, 4000), np.float32)}


def thread_count():
    return len(os.listdir("/proc/self/task"))


def forever(function):
    def repeat():
        while True:
            function()

    threading.Thread(target=repeat, daemon=True).start()


def fork_while_others_run_and_compile(load):
    models = [load(encoder(), threads=2)]
    expected = models[0].run(tokens())
    forever(lambda: models[0].run(tokens(8, 100)))
    forever(lambda: load(encoder(), threads=2).run(tokens()))
    for _ in range(5):
        if (child := os.fork()) == 0:
            assert_same(models.pop().run(tokens()), expected)
            assert_same(load(encoder(), threads=2).run(tokens()), expected)
            os._exit(0 if thread_count() == 2 else 1)
        assert os.waitpid(child, 0)[1] == 0


def run_in_child(model, expected):
    assert_same(model.run(tokens()), expected)


def spawn(load):
    model = load(encoder())
    child = multiprocessing.get_context("spawn").Process(target=run_in_child, args=(model, model.run(tokens())))
    child.start()
    child.join()
    assert child.exitcode == 0


class SlowToExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)


def exit_with_runs_in_flight(load):
    long, short = load(slow(), threads=2), load(encoder(), threads=2)
    long.run(SMALL), short.run(tokens())
    forever(lambda: long.run(LARGE))
    forever(lambda: short.run(tokens()))
    sys.lingers = SlowToExit()
    time.sleep(0.05)


def interrupted(model, feeds):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        model.run(feeds)
    except KeyboardInterrupt:
        return True
    return False


def ctrl_c(load):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for threads in (1, 2):
        model = load(slow(), threads=threads)
        expected = model.run(SMALL)
        assert interrupted(model, LARGE)
        assert_same(model.run(SMALL), expected)
    body = "b (int64 i, bool c, float v) => (bool d, float w) { d = Identity(c)  w = Neg(v) }"
    loop = load(parse(f"(int64 n, float x) => (float y) {{ y = Loop(n, , x) <body = {body}> }}"))
    assert interrupted(loop, {"n": 2**62, "x": 1.0})
    assert loop.run({"n": 3, "x": 1.0})["y"] == -1


def one_pool(load):
    allowed, before = os.sched_getaffinity(0), thread_count()
    os.sched_setaffinity(0, [min(allowed)])
    load(encoder()).run(tokens())
    assert thread_count() == before
    os.sched_setaffinity(0, allowed)
    models = [load(encoder(), threads=3) for _ in range(20)]
    for model in models:
        model.run(tokens())
    assert thread_count() == before + 2


def float_mode(load):
    libm, upward = ctypes.CDLL("libm.so.6"), {"x86_64": 0x800, "aarch64": 0x400000}[os.uname().machine]
    denormal, one, tiny = np.float32(1e-40), np.float32(1), np.float32(1e-10)
    proto, feeds = encoder(), tokens()
    expected = load(proto, threads=2).run(feeds)
    assert denormal * one > 0
    assert one + tiny == one
    model = load(proto, threads=2)
    libm.fesetround(upward)
    assert_same(model.run(feeds), expected)
    assert one + tiny > one


def memory_cap(load):
    import resource

    text = "(float x) => (float[] y) { c = ConstantOfShape(shape)  y = Add(c, x) }"
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    for elements in (2**38, 2**31 + 1):
        try:
            load(parse(text, shape=ints(elements))).run({"x": 1.0})
        except gx.Error as error:
            assert "cannot allocate" in str(error)
        else:
            raise AssertionError("it was not refused")


SCENARIOS = (
    fork_while_others_run_and_compile,
    spawn,
    exit_with_runs_in_flight,
    ctrl_c,
    one_pool,
    float_mode,
    memory_cap,
)

if __name__ == "__main__":
    globals()[sys.argv[1]](LOADERS[sys.argv[2]])
