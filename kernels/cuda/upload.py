"""Host blocks to the device through two pinned buffers, while the device goes on computing."""

import threading
from collections import deque
from typing import Any

import numpy as np
from scipy import sparse

from fastcluster_engine.kernels.protocol.rows import Array, Columns
from fastcluster_engine.kernels.runtime.parallel import parallel_for

_BUFFER_BYTES = 2**26
"""Bytes in each pinned buffer: about a millisecond of PCIe 5, so that calls cost little."""
_SLICE_BYTES = 2**21
"""Bytes that a thread packs at a time. They stay in its cache while columns are interleaved."""
_MAX_RESERVED_BYTES = 2**28
"""A larger block is taken to be all of the rows, so no memory is reserved for a next one."""


def uploaded_type(block: Any) -> np.dtype:
    """The type of a host block on the device."""
    arrays = block.arrays if isinstance(block, Columns) else [block]
    return np.result_type(*{array.dtype for array in arrays}).newbyteorder("=")


def _pack(block: Any, out: np.ndarray) -> None:
    if isinstance(block, Columns):
        for j, column in enumerate(block.arrays):
            out[:, j] = column
    else:
        out[...] = block.toarray() if sparse.issparse(block) else block


class Uploader:
    """Threads fill one buffer while the other crosses the link on a stream of its own."""

    def __init__(self, cupy: Any, threads: int) -> None:
        self._cupy, self._threads, self._lock = cupy, threads, threading.Lock()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._buffers: deque[tuple[np.ndarray, Any]] = deque()
        self._reserved: tuple[Array, Any] | None = None
        self._last_size = 0

    def __call__(self, block: Any) -> Array:
        """The block in C order. Later work on the current stream sees all of it."""
        dtype, (n, d) = uploaded_type(block), block.shape
        if n * d * dtype.itemsize <= _SLICE_BYTES:
            _pack(block, values := np.empty((n, d), dtype))
            return self._cupy.asarray(values)
        with self._lock:
            memory, free = self._destination(n * d * dtype.itemsize)
            out, step = (
                memory.view(dtype).reshape(n, d),
                max(1, _BUFFER_BYTES // (d * dtype.itemsize)),
            )
            self._stream.wait_event(free)
            try:
                for start in range(0, n, step):
                    self._send(block, start, out[start : start + step])
            finally:  # Even after Ctrl-C, `out` must not be reused while a copy writes to it.
                self._cupy.cuda.get_current_stream().wait_event(self._stream.record())
        return out

    def __del__(self) -> None:
        # CuPy's pinned pool would hand the buffers out again, copied or not.
        for _, sent in self._buffers:
            sent.synchronize()

    def _destination(self, size: int) -> tuple[Array, Any]:
        """Device bytes, and the event after which no earlier kernel uses them.

        Memory fresh from CuPy's pool may be in use by any kernel queued so far, and waiting for
        those would end all overlap. So in a run of blocks, each reserves the next one's.
        """
        reserved, self._reserved = self._reserved, None
        in_run = size <= _MAX_RESERVED_BYTES and (reserved is not None or size == self._last_size)
        if reserved is not None and not size <= len(reserved[0]) < 2 * size:
            reserved = None
        memory, free = reserved or self._allocate(size)
        self._last_size = size
        if in_run:
            self._reserved = self._allocate(size)
        return memory[:size], free

    def _allocate(self, size: int) -> tuple[Array, Any]:
        return self._cupy.empty(size, np.uint8), self._cupy.cuda.get_current_stream().record()

    def _send(self, block: Any, first: int, out: Array) -> None:
        buffer = np.empty(0, np.uint8)
        if len(self._buffers) == 2:
            self._buffers[0][1].synchronize()
            buffer = self._buffers.popleft()[0]
        if len(buffer) < out.nbytes:
            buffer = np.frombuffer(self._cupy.cuda.alloc_pinned_memory(out.nbytes), np.uint8)
        staged, n = buffer[: out.nbytes].view(out.dtype).reshape(out.shape), len(out)
        step = max(1, _SLICE_BYTES * n // out.nbytes)

        def pack_slices(start: int, stop: int) -> None:
            for at in range(start, stop, step):
                end = min(stop, at + step)
                _pack(block[first + at : first + end], staged[at:end])

        parallel_for(pack_slices, range(n), out.nbytes / n, self._threads)
        out.set(staged, stream=self._stream)
        self._buffers.append((buffer, self._stream.record()))
