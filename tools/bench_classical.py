"""Classical models beside ONNX Runtime, on one row and on a batch. It fails if graphexec is ever the slower.

`forests` times three large ensembles instead, beside the faster of ONNX Runtime and their own library.
"""

import argparse
import itertools
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import skl2onnx
from sklearn.ensemble import RandomForestRegressor

import graphexec.onnxruntime as drop_in
from tools.estimators import ESTIMATORS, convert_booster

Feeds = dict[str, Any]
Contest = tuple[str, bytes, Feeds, list[Callable[[Feeds], object]]]  # a name, a file, a batch and any other peers


def estimators() -> Iterator[Contest]:
    for name, make in ESTIMATORS.items():
        model, feeds = make(1000)
        yield name, model.SerializeToString(), feeds, []


def forests() -> Iterator[Contest]:
    import lightgbm
    import xgboost

    rng = np.random.default_rng(0)
    x, unseen = rng.standard_normal((2, 10_000, 50), np.float32)
    y = np.sin(x[:, :25] * x[:, 25:]).sum(1) + x @ rng.standard_normal(50) / 2 + rng.standard_normal(len(x))
    boosting = {"n_estimators": 500, "learning_rate": 0.05}
    models = {
        "XGBoost, 500 trees of depth 6": xgboost.XGBRegressor(max_depth=6, **boosting),
        "LightGBM, 500 of depth 8": lightgbm.LGBMRegressor(max_depth=8, num_leaves=63, verbose=-1, **boosting),
        "scikit-learn, 100 of depth 12": RandomForestRegressor(max_depth=12, max_features="sqrt", n_jobs=-1),
    }
    for name, model in models.items():
        model.fit(x, y)
        converted = (
            skl2onnx.to_onnx(model, x[:1]) if isinstance(model, RandomForestRegressor) else convert_booster(model, 50)
        )
        yield name, converted.SerializeToString(), {"X": unseen}, [lambda feeds, model=model: model.predict(feeds["X"])]


def microseconds(run: Callable[[Feeds], object], calls: list[Feeds], seconds: float) -> float:
    """The median. The calls differ, so that no branch is learnt."""
    run(calls[0])
    time.sleep(seconds)  # until the last engine's threads have stopped spinning
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    for feeds in itertools.cycle(calls):
        start = time.perf_counter()
        run(feeds)
        times.append(time.perf_counter() - start)
        if start > deadline and len(times) >= 3:
            break
    return statistics.median(times) * 1e6


def race(contest: Contest, seconds: float) -> float:
    """Prints a row of the table, and returns its least speed-up."""
    name, file, batch, others = contest
    count = min(map(len, batch.values()))
    rows = [{name: x[row : row + 1] for name, x in batch.items()} for row in range(count)]
    ours = partial(drop_in.InferenceSession(file).run, None)
    peers = [partial(onnxruntime.InferenceSession(file).run, None), *others]
    cells, ratios = [name], []
    for calls in (rows, [batch]):
        own = microseconds(ours, calls, seconds)
        ratios.append(min(microseconds(peer, calls, seconds) for peer in peers) / own)
        cells += [f"{own:,.1f}" if own < 100 else f"{own:,.0f}", f"{ratios[-1]:.1f}"]
    print("|", " | ".join(cells), "|", flush=True)
    return min(ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=["estimators", "forests"], default="estimators")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each timing")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(3)  # some converters declare the labels of one row
    print("| model | one row, µs | speed-up | the batch, µs | speed-up |\n|---|--:|--:|--:|--:|")
    contests = forests() if arguments.suite == "forests" else estimators()
    sys.exit(min([race(contest, arguments.seconds) for contest in contests]) < 1)
