"""The GPUs that this process can use, or the reason that there are none."""

import os
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

MIN_CAPABILITY = 75
"""The least compute capability that the kernels are built for."""
_MIN_CUPY_VERSION = 14
INSTALL = (
    "Install it with: pip install 'cupy-cuda13x[ctk]', or 'cupy-cuda12x[ctk]' if nvidia-smi shows "
    "CUDA 12."
)
_FULL = re.compile("out of memory|MemoryAllocation|OUT_OF_MEMORY|ALLOC_FAILED", re.IGNORECASE)
_BUSY = re.compile("DevicesUnavailable|DEVICE_UNAVAILABLE|AlreadyInUse|ALREADY_IN_USE")
"""What CuPy, the CUDA runtime, the driver and NVIDIA's libraries call these two troubles."""
_LAZY_LIBRARIES = re.compile("cublas|cusolver")
"""What CuPy loads at the first product or factorisation, which may be in the middle of a fit."""
_opened_by: list[int] = []
"""The process that first reached the driver. Its forks inherit a driver that no longer works."""


class NoCardError(RuntimeError):
    """Why the `cuda` backend cannot run, and what to do about it."""


class CardFullError(NoCardError, MemoryError):
    """The card has too little free memory."""


class WrongResultError(NoCardError):
    """The card gave another result than the host."""


@dataclass(frozen=True)
class Card:
    """One GPU."""

    number: int
    name: str
    capability: int
    """86 for compute capability 8.6."""
    processors: int
    shared_bytes: int
    """The most shared memory that one block may have: 64 KiB on 7.5, 99 KiB on 8.6 and 8.9."""
    memory: int

    def __str__(self) -> str:
        size = f"{self.memory / 2**30:.0f} GiB"
        return f"{self.name}, {size}, compute capability {self.capability / 10}"


def is_cuda_error(error: BaseException) -> bool:
    """Whether its class is one of CuPy's, which have no base in common, or CuPy lacks a library."""
    if isinstance(error, ImportError) and _LAZY_LIBRARIES.search(str(error)):
        return True
    return type(error).__module__.partition(".")[0] in ("cupy", "cupy_backends")


def explained(error: Exception, card: Card | None) -> NoCardError:
    """A new error, with no traceback, that says what went wrong on a card."""
    if isinstance(error, NoCardError):
        return type(error)(str(error))
    name, cause = card.name if card else "The GPU", str(error).rstrip(".")
    if isinstance(error, MemoryError) or _FULL.search(cause):
        return CardFullError(f"{name} has too little free memory ({cause}).")
    if _BUSY.search(cause):
        return NoCardError(f"{name} is busy: another process has it to itself ({cause}).")
    return NoCardError(f"{name} failed ({type(error).__name__}: {cause}).")


def load_cupy() -> Any:
    """The `cupy` module."""
    try:
        import cupy

        major = int(cupy.__version__.partition(".")[0])
    except Exception as error:  # A broken or shadowed install can fail in any way.
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if absent else f"cannot be loaded ({error})"
        raise NoCardError(f"CuPy {problem}. {INSTALL}") from error
    if major < _MIN_CUPY_VERSION:
        raise NoCardError(f"CuPy {cupy.__version__} is older than {_MIN_CUPY_VERSION}. {INSTALL}")
    return cupy


def cards() -> list[Card]:
    """Every visible GPU, of which there is at least one."""
    cupy = load_cupy()
    if _opened_by and _opened_by[0] != os.getpid():
        raise NoCardError("CUDA does not survive a fork. Start this process by 'spawn' instead.")
    try:
        found = [_card(number) for number in range(cupy.cuda.runtime.getDeviceCount())]
    except Exception as error:
        raise NoCardError(
            f"CuPy is installed, but finds no GPU or no driver ({error}). Check nvidia-smi."
        ) from error
    _opened_by[:] = [os.getpid()]
    return found


def usable_card(number: int | None) -> Card:
    """The GPU with this number, or else the current one."""
    found = cards()
    try:
        number = load_cupy().cuda.runtime.getDevice() if number is None else number
    except RuntimeError as error:
        raise explained(error, None) from error
    if number >= len(found):
        raise NoCardError(f"There is no GPU {number}: {len(found)} can be seen, numbered from 0.")
    if found[number].capability < MIN_CAPABILITY:
        raise NoCardError(f"{found[number]} is too old: {MIN_CAPABILITY / 10} is needed.")
    return found[number]


def free_bytes(cupy: Any) -> int:
    """What CuPy's pool could still hand out on the current card."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return min(free, max(0, pool.get_limit() - pool.used_bytes())) if pool.get_limit() else free


@cache
def _card(number: int) -> Card:
    found = load_cupy().cuda.runtime.getDeviceProperties(number)
    return Card(
        number,
        found["name"].decode(),
        10 * found["major"] + found["minor"],
        found["multiProcessorCount"],
        found["sharedMemPerBlockOptin"],
        found["totalGlobalMem"],
    )
