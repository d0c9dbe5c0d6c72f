"""The dispatch layer: the only code that knows which backends exist."""

import re
from dataclasses import dataclass
from typing import Any, cast

from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.pool import default_threads
from fastcluster_engine.kernels.cuda.backend import CudaKernels
from fastcluster_engine.kernels.cuda.card import NoCardError, cards, usable_card
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.reference import ReferenceKernels


@dataclass(frozen=True)
class BackendStatus:
    """Whether a backend can run here."""

    name: str
    """What to pass as `backend`."""
    available: bool
    detail: str
    """What it runs on; or else why it cannot, and what to do about that."""


def describe_backends() -> list[BackendStatus]:
    """Each backend, and each GPU beyond the first as "cuda:1" and so on."""
    try:
        count = len(cards())
    except NoCardError:
        count = 1
    return [
        BackendStatus("cpu", True, f"Numba, {default_threads()} thread(s)"),
        *map(_card_status, range(count)),
        BackendStatus("reference", True, "plain NumPy in float64, for checking results"),
    ]


def _card_status(number: int) -> BackendStatus:
    name = f"cuda:{number}" if number else "cuda"
    try:
        return BackendStatus(name, True, str(usable_card(number)))
    except NoCardError as error:
        return BackendStatus(name, False, str(error))


def available_backends() -> list[str]:
    """The names of the backends that can run here."""
    names = (status.name for status in describe_backends() if status.available)
    return list(dict.fromkeys(name.partition(":")[0] for name in names))


def choose_kernels(
    backend: str, n_threads: int | None, data: Any = None, work: float = 0
) -> Kernels:
    """The backend that a user named, or for "auto" the best for `work` multiply-adds on `data`."""
    if backend in ("auto", "cpu"):
        return CpuKernels(n_threads)
    if backend == "reference":
        return ReferenceKernels()
    if named := re.fullmatch(r"cuda(?::(\d+))?", str(backend)):
        card = usable_card(None if named[1] is None else int(named[1]))
        return cast(Kernels, CudaKernels(card, n_threads))
    raise ValueError(f"backend must be 'auto', 'cpu', 'cuda' or 'reference', not {backend!r}.")
