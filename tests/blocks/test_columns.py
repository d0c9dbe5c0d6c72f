import numpy as np
import pytest

from fastcluster_engine.kernels.protocol.rows import Columns


@pytest.mark.parametrize("shape", [(1, 1), (16_393, 3), (5, 65)])
def test_columns_of_any_types_stack_as_numpy_stacks_them(shape):
    rng = np.random.default_rng(0)
    columns = [rng.integers(99, size=shape[0]).astype("fB"[j % 2]) for j in range(shape[1])]
    stacked = np.asarray(Columns(tuple(columns)))
    np.testing.assert_array_equal(stacked, np.stack(columns, axis=1), strict=True)
