import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphexec as gx
from tests.small_models import layer, layer_result, rows

distributed = pytest.importorskip("distributed")

import dask.array as da  # noqa: E402

from graphexec.cpu.threads import thread_count  # noqa: E402
from graphexec.dask import ClusterModel  # noqa: E402


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def test_a_killed_worker_loses_no_row(client, tmp_path):
    def kill_once(block, block_id=None):
        if block_id[0] == 10 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    x = da.from_array(rows(1003), chunks=(50, 3)).map_blocks(kill_once, meta=rows(0))
    model = gx.load(layer(tmp_path / "layer.onnx"))
    (tmp_path / "layer.onnx").unlink()  # workers need no access to the file
    with ClusterModel(client, model) as remote:
        assert_allclose(remote.run({"x": x})["y"].compute(), layer_result(rows(1003)), atol=1e-5)
        client.wait_for_workers(2)
        threads = client.run(lambda name, dask_worker: dask_worker.plugins[name].model.options["threads"], remote.name)
    assert (tmp_path / "killed").exists()
    assert list(threads.values()) == [max(thread_count(None) // 2, 1)] * 2


def test_inputs_may_be_chunked_any_way(client):
    graph = gx.Graph()
    a, b, scale = graph.input("a", (4, 3)), graph.input("b", (4, 3)), graph.input("scale", ())
    graph.output("y", gx.sum(a * b, axis=1) * scale)
    feeds = {"a": da.from_array(rows(11), chunks=(5, 2)), "b": rows(11), "scale": np.float32(2)}
    with ClusterModel(client, gx.compile(graph)) as remote:
        y = remote.run(feeds)["y"]
        assert_allclose(y.compute(), 2 * (rows(11) ** 2).sum(1), rtol=1e-5)
        with pytest.raises(gx.Error, match='"a" has 11, "b" has 3'):
            remote.run(feeds | {"b": rows(3)})
