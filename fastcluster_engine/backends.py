"""The dispatch layer: the only code that knows which backends exist."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from scipy import sparse

from fastcluster_engine.blocks.arrays import common_type
from fastcluster_engine.gpu import cost
from fastcluster_engine.gpu.call import Call, FallbackWarning, current
from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cuda.card import (
    Card,
    CardFullError,
    NoCardError,
    cards,
    free_bytes,
    load_cupy,
    usable_card,
)
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.kernels.reference import ReferenceKernels
from fastcluster_engine.kernels.runtime.blas import n_threads_limit
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.warning import warn

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_DLPACK_GPUS = (2, 13)
"""DLPack's codes for CUDA memory and for CUDA managed memory."""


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


def usable_here(backend: str) -> str:
    """The backend of a model that was fitted elsewhere: "auto" in place of a GPU that is absent."""
    if not backend.startswith("cuda"):
        return backend
    present = {status.name for status in describe_backends() if status.available}
    return backend if backend.removesuffix(":0") in present else "auto"


def as_python(value: Any) -> Any:
    """A NumPy scalar as Python's, since arithmetic with it would overflow in its own type."""
    return value.item() if isinstance(value, np.generic) else value


def dispatching(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a public call. The GPU and stream that it picks are current until it returns.

    If "auto" picked a GPU that turns out busy, full or wrong, the call starts again on the CPU. So
    it must change nothing before it returns, use up no iterator that it was given, and take a
    user's random generator through `rewindable`.
    """

    @wraps(function)
    def call(*given: Arguments.args, **named: Arguments.kwargs) -> Result:
        arguments = list(map(as_python, given))
        options = {name: as_python(value) for name, value in named.items()} if named else {}
        attempt = Call()
        try:
            return attempt.run(function, arguments, options)
        except NoCardError as error:
            if not attempt.automatic:
                raise
            warn(f"{error} The CPU is used instead.", FallbackWarning)
        attempt.rewind()
        return Call(cpu_only=True).run(function, arguments, options)

    return call


def gpu_of(data: Any) -> int | None:
    """The number of the GPU that holds an array, or None."""
    if isinstance(data, np.ndarray) or not hasattr(type(data), "__dlpack_device__"):
        return None
    kind, number = data.__dlpack_device__()
    return int(number) if kind in _DLPACK_GPUS else None


def use_gpu(number: int | None, stream: Any = None, holds_rows: bool = False) -> Any:
    """Make a GPU current for the rest of the `dispatching` call, and return the `cupy` module.

    `stream` has `__cuda_stream__`. Without one, CuPy's current stream is used.
    """
    card, cupy, call = usable_card(number), load_cupy(), current.get()
    if call is not None:
        call.rows_on_card |= holds_rows
        call.enter(cupy, card, stream)
    elif card.number != cupy.cuda.runtime.getDevice():
        raise RuntimeError(f"Make GPU {number} current first: with cupy.cuda.Device({number}).")
    return cupy


def limit_blas(n_threads: int | None) -> None:
    """Hold BLAS to a user's `n_threads` for the rest of the `dispatching` call."""
    if (call := current.get()) is not None:
        call.hold(n_threads_limit(n_threads))


def card_named(backend: str) -> Card:
    """The card that a fitted model's `backend_` names."""
    return usable_card(int(backend.partition(":")[2] or 0))


def choose_kernels(
    backend: str, n_threads: int | None, data: Any = None, job: cost.Workload = cost.ON_HOST
) -> Kernels:
    """The backend that a user named, or for "auto" the one that should be faster for this job."""
    if backend == "auto" and ((call := current.get()) is None or not call.cpu_only):
        if (holder := gpu_of(data)) is not None:
            _allow_fallback()
            return _cuda_kernels(holder, n_threads)
        if _gains_from_gpu(job, data, n_threads):
            return _cuda_kernels(None, n_threads)
    if backend in ("auto", "cpu"):
        return CpuKernels(n_threads)
    if backend == "reference":
        limit_blas(n_threads)
        return ReferenceKernels()
    if named := re.fullmatch(r"cuda(?::([0-9]+))?", str(backend)):
        holder = gpu_of(data)
        number = holder if named[1] is None else int(named[1])
        if holder not in (None, number):
            raise ValueError(
                f"X is on GPU {holder}, but backend={backend!r}. Move it, or use 'cuda'."
            )
        return _cuda_kernels(number, n_threads)
    raise ValueError(f"backend must be 'auto', 'cpu', 'cuda' or 'reference', not {backend!r}.")


def may_search_flat(backend: str, data: Any) -> bool:
    """Whether the CPU's flat search is open to these rows. It takes too few for a GPU to gain."""
    return backend in ("auto", "cpu") and isinstance(data, (np.ndarray, Columns))


def _gains_from_gpu(job: cost.Workload, data: Any, n_threads: int | None) -> bool:
    """For host rows and the current card. Sparse rows never do: it would hold them as dense."""
    if not job.passes or sparse.issparse(data):
        return False
    n, d = data.shape
    rows = cost.InputSize(n, d, common_type(data), streamed=not getattr(data, "cache", True))
    # One thread is tried first, since counting the threads would slow a small call.
    if not cost.is_long(job, rows, 1):
        return False
    threads = n_threads or default_threads()
    if not cost.is_long(job, rows, threads):
        return False
    try:
        card = usable_card(None)
    except NoCardError:
        return False
    if not cost.gains(job, rows, threads, card):
        return False
    _allow_fallback()
    free = free_bytes(use_gpu(card.number))  # Only now, since asking makes a context on the card.
    if not cost.gains(job, rows, threads, replace(card, memory=free)):
        raise CardFullError(f"{card.name} has too little free memory to gain ({free:,} bytes).")
    return True


def _allow_fallback() -> None:
    if (call := current.get()) is not None:
        call.automatic = True


def _cuda_kernels(number: int | None, n_threads: int | None) -> Kernels:
    from fastcluster_engine.gpu.checked import CheckedKernels

    use_gpu(number)
    return cast(Kernels, CheckedKernels(usable_card(number), n_threads))
