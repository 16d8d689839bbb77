"""Counts of words times a matrix."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.ops.scatter import scatter
from graphexec.ops.views import broadcast_to
from tests.kernels.harness import check, implementations, normal, run, whole_numbers

VOCABULARY = 900


def counted(words, hits=None, start=0, vocabulary=VOCABULARY):
    blank = broadcast_to(words.graph.constant(start, np.dtype("float32")), (words.shape[0], vocabulary))
    return scatter(blank, 1, words, (words >= 0).astype("float32") if hits is None else hits, "add")


def documents(rows, length):
    """With repeated words, and -1 for unknown ones."""
    return np.random.default_rng(length).choice([-1, 0, 1, 2, 77, 500, VOCABULARY - 1], (rows, length))


@pytest.mark.parametrize("columns", [1, 4, 20])
def test_counts_are_never_made(columns):
    table, words = whole_numbers(0, VOCABULARY, columns), documents(5, 37)
    assert "scatter" not in implementations(lambda words: counted(words) @ table, words)
    check(lambda words: counted(words) @ table, words)


def test_documents_of_any_length():
    table = whole_numbers(0, VOCABULARY, 3)
    graph = gx.Graph()
    graph.output("y", counted(graph.input("words", ("rows", "length"), "int64")) @ table)
    model = gx.compile(graph)
    for shape in (2, 9), (1, 0), (0, 4), (3, 2000), (1, 1):
        words = documents(*shape)
        expected = np.where(words[..., None] >= 0, table[words], 0).sum(1)
        np.testing.assert_array_equal(model.run({"words": words})["y"], expected)


def test_unknown_words_give_a_positive_zero():
    result = run(lambda words: counted(words) @ np.full((VOCABULARY, 4), -1, np.float32), np.full((2, 3), -1))
    assert result.tobytes() == np.zeros((2, 4), np.float32).tobytes()


def test_one_word_many_times_does_not_drift():
    table, words = np.full((200_000, 4), -9.7, np.float32), np.zeros((2, 40_000), np.int64)
    actual = run(lambda words: counted(words, vocabulary=len(table)) @ table, words)
    np.testing.assert_allclose(actual, np.full((2, 4), 40_000 * float(table[0, 0])), rtol=2e-6)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_look_alikes_are_left_alone():
    table, words = whole_numbers(0, VOCABULARY, 4), documents(5, 37)
    check(lambda words: counted(words, start=1) @ table, words)
    cancelling = np.float32([[2**30, -(2**30), 1]])
    check(lambda words, hits: counted(words, hits) @ table, np.int64([[3, 3, 4]]), cancelling)
    table = normal(1, VOCABULARY, 1)
    table[600] = -np.inf
    check(lambda words: counted(words) @ table, words)
