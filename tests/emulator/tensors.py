"""As much of PyTorch as GPU input touches, over the stand-in's arrays."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

_streams = [SimpleNamespace(cuda_stream=0)]


@dataclass(frozen=True)
class Tensor:
    array: Any
    requires_grad: bool = False

    @property
    def shape(self):
        return self.array.shape

    @property
    def device(self):
        return self.array.device

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        return Tensor(self.array[index])

    def requires_grad_(self):
        return replace(self, requires_grad=True)

    def detach(self):
        return Tensor(self.array)

    def cpu(self):
        return SimpleNamespace(numpy=self.array.get)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("can't convert cuda:0 device type tensor to numpy.")

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        if self.requires_grad:
            raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
        if self.device.id != sys.modules["cupy"].cuda.runtime.getDevice():
            raise BufferError("Can't export tensors on a different CUDA device index.")
        return self.array.__dlpack__(**options)


def from_dlpack(array):
    return Tensor(array.__dlpack__())


@contextmanager
def _using(stream):
    _streams.append(stream)
    try:
        yield
    finally:
        _streams.pop()


cuda = SimpleNamespace(
    Stream=lambda: SimpleNamespace(cuda_stream=0xBEEF),
    current_stream=lambda device=None: _streams[-1],
    stream=_using,
)
