"""Build a small convolutional network, save it as ONNX, load it and run it: python examples/stripes.py FILE.onnx

It tells which way the stripes in a picture run. Its four filters are written by hand, so nothing is downloaded.
"""

import sys

import numpy as np

import graphexec as gx

DIRECTIONS = {"horizontal": (1, 0), "vertical": (0, 1), "rising": (1, 1), "falling": (1, -1)}


def stripes(direction: tuple[int, int], size: int) -> np.ndarray:
    rows, columns = np.mgrid[:size, :size]
    return np.cos((direction[0] * rows + direction[1] * columns) * np.pi / 2).astype(np.float32)[None]


def network() -> gx.Graph:
    graph = gx.Graph()
    pictures = graph.input("pictures", ("batch", 1, 64, 64))
    filters = np.stack([stripes(direction, 4) for direction in DIRECTIONS.values()])
    responses = gx.relu(gx.conv2d(pictures, filters))
    graph.output("probabilities", gx.softmax(3 * gx.mean(responses, axis=(2, 3)), axis=-1))
    return graph


def main(path: str) -> None:
    network().save(path)
    model = gx.load(path)
    pictures = np.stack([stripes(direction, 64) for direction in DIRECTIONS.values()])
    pictures += np.random.default_rng(0).normal(0, 0.5, pictures.shape)
    for truth, scores in zip(DIRECTIONS, model.run({"pictures": pictures})["probabilities"], strict=True):
        print(f"noisy {truth} stripes: {list(DIRECTIONS)[scores.argmax()]}, with probability {scores.max():.2f}")
    print(f"The model is in {path}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "stripes.onnx")
