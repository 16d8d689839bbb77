"""The CPU's kernel tests, except those of formats, algorithms and ops that only the CPU has."""

# ruff: noqa: F401, F403
import pytest

from tests.kernels.test_attention import *
from tests.kernels.test_chain import *
from tests.kernels.test_gemm import (
    TestAccuracy,
    test_batches_broadcast,
    test_post_ops_are_fused,
    test_shallow_products_keep_every_bit,
    test_whole_numbers_are_exact,
)
from tests.kernels.test_int8 import (
    test_extreme_products_do_not_saturate,
    test_integer_convolution,
    test_integer_matmul,
)
from tests.kernels.test_resampling import test_group_norm, test_pad, test_resize
from tests.kernels.test_rows import *
from tests.kernels.test_selection import test_arg_reductions, test_cumulative_sums_and_products
from tests.kernels.test_signals_and_regions import test_short_frames_of_float32
from tests.kernels.test_windows import (
    test_convolution_of_whole_numbers,
    test_empty_batch,
    test_padding_wider_than_the_window,
    test_pooling,
)
from tests.rewrite.test_packing import test_real_tokens_get_the_same_results
from tests.stream.test_stream import (
    test_a_cache_that_outgrows_its_buffer_in_one_run,
    test_a_failed_run_changes_nothing,
    test_a_recurrent_state,
    test_caches_grow_in_place,
    test_reset_copy_and_truncate,
)

del test_joined_operations_round_as_they_would_apart  # noqa: F821  # a driver may fuse a multiplication and an addition

pytestmark = pytest.mark.usefixtures("on_opencl")
