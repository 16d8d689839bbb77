"""A slice of each fuzzer."""

import pytest

from tools.fuzz import files, graphs


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_models_agree_with_the_reference(first):
    for seed in range(first, first + 100):
        graphs.check(seed)


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_a_result_or_an_error():
    assert 50 < sum(map(files.check, range(1000))) < 950
