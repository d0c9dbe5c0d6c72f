"""`cupy.cuda`: cards, their memory, streams and events.

Work runs at once, except a copy on a named stream, which runs only when something waits for it. So
a missing wait, or a pinned buffer that is reused too soon, gives wrong values.
"""

import threading
from collections import deque
from dataclasses import dataclass, field
from types import SimpleNamespace


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


@dataclass
class Card:
    """A small card with the limits of a workstation's. Tests may change it."""

    capability: int = 86
    processors: int = 2
    shared_bytes: int = 99 * 1024
    memory: int = 2**33
    used: int = 0
    limit: int = 0
    synchronisations: int = 0
    launches: deque = field(default_factory=lambda: deque(maxlen=10_000))


cards = [Card(), Card()]


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], []


_current = _Current()


def card():
    return cards[_current.devices[-1]]


class Device:
    def __init__(self, device=None):
        self.id = _current.devices[-1] if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        if not 0 <= self.id < len(cards):
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        _current.devices.append(self.id)
        return self

    def __exit__(self, *error):
        _current.devices.pop()

    def synchronize(self):
        cards[self.id].synchronisations += 1

    @property
    def mem_info(self):
        return cards[self.id].memory - cards[self.id].used, cards[self.id].memory


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream, self.place = None, 0

    def synchronize(self):
        if self.stream is not None:
            self.stream.run_until(self.place)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.device_id = (0, -1) if null else (id(self), Device().id)
        self._pending, self._done = deque(), 0

    @classmethod
    def from_external(cls, stream):
        made = cls(null=True)
        version, made.ptr = stream.__cuda_stream__()
        assert version == 0
        return made

    def __enter__(self):
        _current.streams.append(self)
        return self

    def __exit__(self, *error):
        _current.streams.pop()

    def defer(self, work):
        if self.device_id not in (-1, Device().id):
            raise RuntimeError(f"This stream was not created on device {Device().id}")
        self._pending.append(work)

    def run_until(self, place):
        while self._done < place:
            self._pending.popleft()()
            self._done += 1

    def record(self, event=None):
        event = event or Event()
        event.stream, event.place = self, self._done + len(self._pending)
        return event

    def wait_event(self, event):
        event.synchronize()

    def synchronize(self):
        card().synchronisations += 1
        self.record().synchronize()


Stream.null = Stream(null=True)


def get_current_stream():
    return _current.streams[-1] if _current.streams else Stream.null


def alloc_pinned_memory(size):
    return bytearray(b"\xff") * size


class MemoryPool:
    """The current card's pool, which keeps nothing that is freed."""

    def used_bytes(self):
        return card().used

    total_bytes = used_bytes

    def free_bytes(self):
        return 0

    def get_limit(self):
        return card().limit

    def set_limit(self, size):
        card().limit = size

    def free_all_blocks(self):
        pass


def _properties(device):
    with Device(device):
        return {
            "name": b"Emulated card",
            "major": card().capability // 10,
            "minor": card().capability % 10,
            "multiProcessorCount": card().processors,
            "sharedMemPerBlockOptin": card().shared_bytes,
            "totalGlobalMem": card().memory,
        }


def _count():
    if not cards:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(cards)


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDevice=lambda: Device().id,
    getDeviceCount=_count,
    getDeviceProperties=_properties,
)
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
