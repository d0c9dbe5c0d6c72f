"""The dispatch layer: the only code that knows which backends exist."""

import math
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.cpu.backend import CpuKernels
from fastcluster_engine.kernels.cpu.pool import default_threads
from fastcluster_engine.kernels.cuda.card import NoCardError, cards, load_cupy, usable_card
from fastcluster_engine.kernels.host.blas import n_threads_limit
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.reference import ReferenceKernels

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_GPU_WORK = 5e11
"""Multiply-adds that take a workstation's cores about as long as starting CUDA. An estimate."""
_GPU_WORK_PER_VALUE = 256
"""Multiply-adds that take those cores about as long as sending a value to a GPU. An estimate."""
_DLPACK_GPUS = (2, 13)
"""DLPack's codes for CUDA memory and for CUDA managed memory."""

_scope: ContextVar[list[AbstractContextManager[Any]] | None] = ContextVar("scope", default=None)
"""What the running public call has entered."""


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


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's, since arithmetic with it would overflow in its own type."""
    return value.item() if isinstance(value, np.generic) else value


def dispatching(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a public call. The GPU and stream that it picks are current until it returns."""

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        entered: list[AbstractContextManager[Any]] = []  # An ExitStack would slow a small call.
        outer = _scope.set(entered)
        try:
            named = {name: plain(value) for name, value in options.items()} if options else {}
            return function(*map(plain, arguments), **named)
        finally:
            _scope.reset(outer)
            while entered:
                entered.pop().__exit__(None, None, None)

    return call


def gpu_of(data: Any) -> int | None:
    """The number of the GPU that holds an array, or None."""
    if isinstance(data, np.ndarray) or not hasattr(type(data), "__dlpack_device__"):
        return None
    kind, number = data.__dlpack_device__()
    return int(number) if kind in _DLPACK_GPUS else None


def use_gpu(number: int | None, stream: Any = None) -> Any:
    """Make a GPU current for the rest of the `dispatching` call, and return the `cupy` module.

    `stream` has `__cuda_stream__`. Without one, CuPy's current stream is used.
    """
    card, cupy, scope = usable_card(number), load_cupy(), _scope.get()
    if scope is not None:
        _enter(scope, cupy.cuda.Device(card.number))
        if stream is not None:
            _enter(scope, cupy.cuda.Stream.from_external(stream))
    elif card.number != cupy.cuda.runtime.getDevice():
        raise RuntimeError(f"Make GPU {number} current first: with cupy.cuda.Device({number}).")
    return cupy


def limit_blas(n_threads: int | None) -> None:
    """Hold BLAS to a user's `n_threads` for the rest of the `dispatching` call."""
    if (scope := _scope.get()) is not None:
        _enter(scope, n_threads_limit(n_threads))


def _enter(scope: list[AbstractContextManager[Any]], manager: AbstractContextManager[Any]) -> None:
    manager.__enter__()
    scope.append(manager)


def choose_kernels(
    backend: str, n_threads: int | None, data: Any = None, work: float = 0
) -> Kernels:
    """The backend that a user named, or for "auto" the best for `work` multiply-adds on `data`."""
    if backend == "auto":
        if (holder := gpu_of(data)) is not None:
            return _cuda_kernels(holder, n_threads)
        if _gains_from_gpu(data, work):
            with suppress(NoCardError):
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


def _gains_from_gpu(data: Any, work: float) -> bool:
    """Sparse rows never do: the GPU would hold them as dense ones."""
    if work < _GPU_WORK or data is None or sparse.issparse(data):
        return False
    return work >= _GPU_WORK_PER_VALUE * math.prod(data.shape)


def _cuda_kernels(number: int | None, n_threads: int | None) -> Kernels:
    from fastcluster_engine.kernels.cuda.backend import CudaKernels

    use_gpu(number)
    return cast(Kernels, CudaKernels(usable_card(number), n_threads))
