import numpy as np
import pytest

from fastcluster_engine.blocks.interleave import by_rows
from fastcluster_engine.kernels.protocol.rows import Columns


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(4, 32), (7, 47), (257, 33), (30_001, 70)])
def test_many_columns_become_rows_with_the_same_bits(dtype, shape):
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    X = np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape)
    rows = by_rows(Columns(tuple(column.copy() for column in X.T)), threads=2)
    assert (rows.dtype, rows.shape, rows.tobytes()) == (X.dtype, shape, X.tobytes())


@pytest.mark.parametrize(
    "columns",
    [
        [np.ones(3)] * 40,
        [np.ones(9)] * 15,
        [np.ones(9, int)] * 40,
        [np.ones(9)] * 39 + [np.ones(9, np.float32)],
        [np.ones(9)] * 39 + [np.ones(18)[::2]],
    ],
)
def test_a_block_that_the_kernel_would_misread_is_left_alone(columns):
    block = Columns(tuple(columns))
    assert by_rows(block, threads=1) is block


@pytest.mark.parametrize("shape", [(1, 1), (16_393, 3), (5, 65)])
def test_columns_of_any_types_stack_as_numpy_stacks_them(shape):
    rng = np.random.default_rng(0)
    columns = [rng.integers(99, size=shape[0]).astype("fB"[j % 2]) for j in range(shape[1])]
    stacked = np.asarray(Columns(tuple(columns)))
    np.testing.assert_array_equal(stacked, np.stack(columns, axis=1), strict=True)
