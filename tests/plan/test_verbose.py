import numpy as np

import graphexec as gx

X = np.ones((2, 3), "float32")


def compiled():
    graph = gx.Graph()
    graph.output("y", gx.softmax(gx.relu(graph.input("x", ("batch", 3), "float32") @ X.T)))
    return gx.compile(graph)


def test_a_model_tells_its_plans_runs_and_steps(monkeypatch, capsys):
    monkeypatch.setenv("GRAPHEXEC_VERBOSE", "1")
    model = compiled()
    for _ in range(2):
        np.testing.assert_array_equal(model.run({"x": X})["y"], np.full((2, 2), 0.5))
    lines = [line.split(" | ") for line in capsys.readouterr().err.splitlines()]
    assert [line[1] for line in lines] == ["plan", *["exec", "step", "step"] * 2]
    assert (lines[1][4], lines[3][4]) == ("[2, 3]", "norm (Softmax)")


def test_unset_it_is_silent_and_runs_natively(monkeypatch, capsys):
    monkeypatch.delenv("GRAPHEXEC_VERBOSE", raising=False)
    model = compiled()
    model.run({"x": X})
    assert (type(model.runner()).__name__, capsys.readouterr().err) == ("Runner", "")
