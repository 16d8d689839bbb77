"""Both sides of the primitives' benchmark compute the same thing."""

import pytest

pytest.importorskip("torch")
from tools.contests import check, memory_bound, products

SMALL = (1, 16, 4, 4)


@pytest.mark.parametrize(
    "case", [*memory_bound.on_images(SMALL), *memory_bound.in_both_layouts(SMALL)], ids=lambda case: case[0]
)
def test_small_cases_agree(case):
    check(case[1]())


def test_a_list_of_shapes(tmp_path):
    (path := tmp_path / "shapes.txt").write_text('# a comment\nmatmul\t2x3x4:2x4x5_n"small"\tsource\tdst=2x3x5\n')
    ((name, make),) = products.listed_cases(path, 1)
    assert (name, make().ours().shape) == ("matmul small", (2, 3, 5))
