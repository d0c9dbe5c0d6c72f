"""When to use tensor cores: where they gain, and once this card has shown that they are right."""

import warnings

import numpy as np

from fastcluster_engine.kernels.cuda.card import Card, SelfCheckWarning
from fastcluster_engine.kernels.cuda.kmeans.labelling import Counts, label
from fastcluster_engine.kernels.cuda.kmeans.packing import DEPTHS, PLAIN_WIDTHS, Frame, Shape
from fastcluster_engine.kernels.cuda.rows import CudaRows

_NARROWEST = 9
"""In fewer columns centres lie so close together that float16 leaves many rows in doubt."""
_FEWEST_PRODUCTS = 1024
"""k times d. Below it, the float32 screen issues fewer instructions than this and its lists."""
_WIDEST = 2**16
"""Beyond it, cut-off sums can lose too much for the bounds in halves.cuh."""

_verdicts: dict[tuple[Card, int], bool] = {}


def screen_shape(kernels: CudaRows, k: int, d: int) -> Shape | None:
    """The tensor-core screen for `k` centres of `d` columns, or None for the float32 one."""
    gains = d > PLAIN_WIDTHS[-1] or (d >= _NARROWEST and k * d >= _FEWEST_PRODUCTS)
    if not gains or d > _WIDEST:
        return None
    shape = Shape.of(d)
    if (key := (kernels.card, shape.depth)) not in _verdicts:
        _verdicts[key] = _agrees(kernels, Shape.of(shape.depth or DEPTHS[-1] + 1))
        if not _verdicts[key]:
            warnings.warn(
                f"The tensor-core kernel disagrees with the plain one on {kernels.card.name}, so "
                "the plain one will be used. Results stay exact, but take longer.",
                SelfCheckWarning,
                stacklevel=2,
            )
    return shape if _verdicts[key] else None


def _agrees(kernels: CudaRows, shape: Shape) -> bool:
    """Whether both screens give the same labels, on rows that are clear and on near ties.

    The tensor cores must also settle the clear rows, and shorten the others' lists, by themselves:
    the kernels after them would hide a screen that left everything open.
    """
    rng, ties = np.random.default_rng(0), 32
    centres = rng.standard_normal((shape.tile + 9, shape.width))
    ends = centres[rng.permutation(len(centres))]
    between = (ends[:ties] + ends[-ties:]) / 2 + rng.normal(0, 1e-5, (ties, shape.width))
    rows, values = kernels.prepare(np.vstack((centres, between))), kernels.to_device(centres)
    frame = Frame.of(kernels, rows)
    labels, counts = label(kernels, rows, frame, values, shape)
    reached = Counts(*counts.get()[0])
    same = np.array_equal(labels.get(), label(kernels, rows, frame, values, None)[0].get())
    return same and reached.doubted <= ties and not reached.crowded
