"""`cupy.cuda`: cards, their memory, streams and events.

Work runs at once, except a copy on a named stream, which runs only when something waits for it. So
a missing wait, or a pinned buffer that is reused too soon, gives wrong values.
"""

import threading
from collections import defaultdict, deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


@dataclass
class Traffic:
    """What the host has asked of a card."""

    kernels: int = 0
    """Launches of the engine's own."""
    calls: int = 0
    """CuPy calls that launch or copy."""
    waits: int = 0
    """Times that the host has blocked on queued work. A copy from an idle card is only a call."""
    uploaded: int = 0
    downloaded: int = 0
    """Bytes."""


@dataclass
class Card:
    """A small card with the limits of a workstation's. Tests may change it."""

    capability: int = 86
    processors: int = 2
    shared_bytes: int = 99 * 1024
    memory: int = 2**33
    used: int = 0
    """The bytes that pools, and other programs, have taken from the driver."""
    busy: bool = False
    """Whether another process has it in exclusive mode."""
    launches: deque = field(default_factory=lambda: deque(maxlen=10_000))
    traffic: Traffic = field(default_factory=Traffic)
    queued: bool = False

    def launch(self, name):
        self.launches.append(name)
        self.traffic.kernels += 1
        self.queued = True

    def call(self, uploaded=0):
        self.traffic.calls += 1
        self.traffic.uploaded += uploaded
        self.queued = True

    def download(self, size):
        self.traffic.calls += 1
        self.traffic.downloaded += size
        self.wait()

    def wait(self):
        self.traffic.waits += self.queued
        self.queued = False


cards = [Card(), Card()]


class _Current(threading.local):
    def __init__(self):
        self.device, self.streams, self.allocator = 0, [], None


_current = _Current()


def card():
    return cards[_current.device]


def working_card():
    """The current card, for a call that needs a context on it."""
    _set_device(_current.device)
    return card()


def _set_device(device):
    if not 0 <= device < len(cards):
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    if cards[device].busy:
        raise CUDARuntimeError(
            "cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy or unavailable"
        )
    _current.device = device


class Device:
    def __init__(self, device=None):
        self.id, self._before = _current.device if device is None else int(device), []

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        self._before.append(_current.device)
        if self.id != _current.device:
            _set_device(self.id)
        return self

    def __exit__(self, *error):
        _set_device(self._before.pop())  # Even if it is the current one, as in CuPy.

    def synchronize(self):
        cards[self.id].wait()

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
        card().wait()
        self.record().synchronize()


Stream.null = Stream(null=True)


def get_current_stream():
    return _current.streams[-1] if _current.streams else Stream.null


def alloc_pinned_memory(size):
    return bytearray(b"\xff") * size


_UNIT = 512


class _CardPool:
    """A pool's share of one card. Unlike CuPy's, its idle bytes serve a request of any size."""

    def __init__(self):
        self.card, self.used, self.idle, self.limit = card(), 0, 0, 0

    def take(self, size):
        if size > self.idle:
            self.release()
            if self.card.used + size > self.card.memory or self.used + size > (self.limit or 2**64):
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
            self.card.used, self.idle = self.card.used + size, size
        self.used, self.idle = self.used + size, self.idle - size

    def release(self):
        self.card.used, self.idle = self.card.used - self.idle, 0


class _PooledMemory:
    """Bytes that go back to their pool, but not to the driver, when this is dropped."""

    def __init__(self, pool, size):
        self.pool, self.size = pool, 0
        pool.take(size)
        self.size = size

    def __del__(self):
        self.pool.used, self.pool.idle = self.pool.used - self.size, self.pool.idle + self.size


class MemoryPool:
    """Each method is about the current card."""

    def __init__(self):
        self._pools = defaultdict(_CardPool)

    @property
    def _pool(self):
        return self._pools[_current.device]

    def malloc(self, size):
        working_card()
        return _PooledMemory(self._pool, -(-size // _UNIT) * _UNIT)

    def used_bytes(self):
        return self._pool.used

    def free_bytes(self):
        return self._pool.idle

    def total_bytes(self):
        return self._pool.used + self._pool.idle

    def get_limit(self):
        return self._pool.limit

    def set_limit(self, size):
        self._pool.limit = size

    def free_all_blocks(self):
        self._pool.release()


default_pool = MemoryPool()


def get_allocator():
    return _current.allocator or default_pool.malloc


@contextmanager
def using_allocator(allocator):
    before, _current.allocator = _current.allocator, allocator
    try:
        yield
    finally:
        _current.allocator = before


def _properties(device):
    found = cards[device]
    return {
        "name": b"Emulated card",
        "major": found.capability // 10,
        "minor": found.capability % 10,
        "multiProcessorCount": found.processors,
        "sharedMemPerBlockOptin": found.shared_bytes,
        "totalGlobalMem": found.memory,
    }


def _count():
    if not cards:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(cards)


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDevice=lambda: Device().id,
    setDevice=_set_device,
    getDeviceCount=_count,
    getDeviceProperties=_properties,
)
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
