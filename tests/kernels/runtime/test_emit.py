import numba
import numpy as np
import pytest
from numba import types

from fastcluster_engine.kernels.runtime import emit
from fastcluster_engine.kernels.runtime.emit import Constant, Index, instruction, pointer
from fastcluster_engine.kernels.runtime.simd import accumulate_first, splat


@instruction
def described(at, lanes, place: Index, count: Constant):
    """Digits: the bytes of the first three operands as the typer sees them, then the constant."""
    number = sum(t.bitwidth // 8 * 10**i for i, t in enumerate((place, lanes, at), 1)) + count
    return types.int64, lambda context, *_: context.get_constant(types.int64, number)


def test_annotations_and_not_names_set_the_types_of_operands():
    assert numba.njit(lambda n: described(n, n, n, 3))(np.uint8(200)) == 1183


def test_a_constant_operand_cannot_be_a_variable():
    with pytest.raises(numba.TypingError):
        numba.njit(lambda n: described(n, n, n, n + 1))(3)


def test_a_narrow_offset_that_is_not_an_index_is_refused():
    @instruction
    def element(array, offset):
        return array.dtype, lambda context, builder, values, offset: builder.load(
            pointer(context, builder, array, values, offset)
        )

    with pytest.raises(TypeError, match="annotate it as an Index"):
        numba.njit(lambda values, n: element(values, n))(np.zeros(300), np.uint8(200))


@pytest.mark.parametrize("neon", [False, True])
def test_masked_loads_and_stores_reach_only_their_lanes(monkeypatch, neon):
    monkeypatch.setattr(emit, "NEON", neon)
    add = numba.njit(lambda values, count: accumulate_first(values, 1, splat(10, 4), count))
    for count in range(-1, 7):
        values, wanted = np.arange(8), np.arange(8)
        add(values, count)
        wanted[1 : 1 + np.clip(count, 0, 4)] += 10
        assert values.tolist() == wanted.tolist()
