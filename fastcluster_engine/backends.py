"""The dispatch layer: the only code that knows which backends exist."""

from typing import Any

from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.reference import ReferenceKernels


def available_backends() -> list[str]:
    """The names of the backends that can run here."""
    return ["cpu", "reference"]


def choose_kernels(
    backend: str, n_threads: int | None, data: Any = None, work: float = 0
) -> Kernels:
    """The backend that a user named, or for "auto" the best for `work` multiply-adds on `data`."""
    if backend in ("auto", "cpu"):
        return CpuKernels(n_threads)
    if backend == "reference":
        return ReferenceKernels()
    raise ValueError(f"backend must be 'auto', 'cpu', 'cuda' or 'reference', not {backend!r}.")
