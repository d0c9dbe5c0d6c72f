"""Mixtures and PCA on the CPU."""

from typing import Any

from fastcluster_engine.kernels.cpu.rows import CpuRows
from fastcluster_engine.kernels.reference.moments import ReferenceMoments, whiteners
from fastcluster_engine.kernels.reference.rows import PlainRows


def _plain(name: str) -> Any:
    def method(_: Any, rows: Any, *rest: Any, **named: Any) -> Any:
        block = rows.matrix if hasattr(rows, "matrix") else rows.block
        return getattr(ReferenceMoments(), name)(PlainRows(block, False), *rest, **named)

    return method


class CpuMoments(CpuRows):
    """Implements `MomentKernels`."""

    em, posterior, moments = _plain("em"), _plain("posterior"), _plain("moments")
    project, combine, triangle = _plain("project"), _plain("combine"), _plain("triangle")
    whiteners = staticmethod(whiteners)
