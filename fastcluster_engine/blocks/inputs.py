"""Whatever users pass as X, turned into Blocks. The only code that tells the kinds apart."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from fastcluster_engine.backends import choose_kernels, gpu_of
from fastcluster_engine.blocks.arrays import as_block, dense, numbers
from fastcluster_engine.blocks.device import (
    DeviceBlocks,
    Home,
    SparseDeviceBlocks,
    download,
    from_gpu,
)
from fastcluster_engine.blocks.directions import with_directions
from fastcluster_engine.blocks.local import LocalBlocks
from fastcluster_engine.blocks.memory import MemoryBlocks
from fastcluster_engine.blocks.outputs import is_lazy, on_host
from fastcluster_engine.blocks.protocol import Blocks, PerRow
from fastcluster_engine.blocks.sparse import SparseBlocks, as_csr
from fastcluster_engine.blocks.stream import Stream
from fastcluster_engine.blocks.streamed import StreamBlocks
from fastcluster_engine.cached import cached_property
from fastcluster_engine.gpu.cost import Workload
from fastcluster_engine.kernels.protocol import Kernels
from fastcluster_engine.kernels.protocol.rows import Columns
from fastcluster_engine.memory import fits_easily


@dataclass(frozen=True)
class Input:
    """Rows whose shape is known and valid, before a backend is chosen for them."""

    data: Any
    shape: tuple[int, int]

    def described(self, X: Any) -> Any:
        """What scikit-learn should read the column names and count from, given the original."""
        if isinstance(self.data, Stream) and self.data.columns is not None:
            import pyarrow

            return pyarrow.table({name: pyarrow.nulls(0) for name in self.data.columns})
        if isinstance(self.data, Columns):
            return X
        # Of frames that are one matrix, that of a column of embeddings has other columns.
        return X if hasattr(X, "iloc") and X.iloc[:0].to_numpy().dtype != object else self.data

    def require_same_order(self, values: Any, name: str) -> None:
        """Refuse a value for each row if it cannot be paired with the rows by position."""

    @property
    def is_whole(self) -> bool:
        """Whether `whole` has a block to give."""
        return not isinstance(self.data, Stream)

    @property
    def is_local(self) -> bool:
        """Whether steps run in this process, before the call returns."""
        return True

    def for_one_pass(self) -> "Input":
        """The same rows, for a call that has no use for keeping them."""
        return self

    def beside(self, values: np.ndarray) -> PerRow:
        """A result for each row that was made on the host, where the input lives."""
        return values

    def weights(self, sample_weight: Any) -> np.ndarray | None:
        """Valid float64 weights on the host. None stands for ones."""
        return checked_weights(on_host(sample_weight), self.shape[0])

    def signed_weights(self, sample_weight: Any) -> np.ndarray | None:
        """Finite float64 weights on the host, which may be negative. None stands for ones."""
        self.require_same_order(sample_weight, "sample_weight")
        return checked_weights(on_host(sample_weight), self.shape[0], signed=True)

    def whole(self, needed_by: str) -> Any:
        """The one block that holds every row, for an algorithm that cannot work block by block."""
        if isinstance(self.data, Stream):
            raise self._not_whole(needed_by, "X.to_numpy()")
        return self.data

    def sample(self, numbers: np.ndarray) -> np.ndarray:
        """A few rows as float64 on the host, read by no backend. Not for Dask."""
        if isinstance(self.data, Stream):
            return self.data.take(numbers, 1)
        return np.asarray(dense(on_host(self.data[numbers])), np.float64)

    def open(
        self,
        backend: str,
        n_threads: int | None,
        job: Workload,
        sample_weight: Any = None,
        unit: bool = False,
    ) -> Blocks:
        """The rows on the backend that a user named, or that suits the job."""
        kernels = choose_kernels(backend, n_threads, self.data, job)
        return self.blocks(kernels, checked_weights(sample_weight, self.shape[0]), unit)

    def blocks(self, kernels: Kernels, weights: Any = None, unit: bool = False) -> Blocks:
        """The rows on this backend. The weights are not checked."""
        weights = None if weights is None else np.require(weights, np.float64, ["C", "A", "W", "E"])
        if isinstance(self.data, Stream):
            return StreamBlocks(self.data, kernels, weights, unit)
        data = with_directions(self.data, weights) if unit else self.data
        own = self if data is self.data else replace(self, data=data)
        return own._in_memory(kernels, weights, unit)

    def _in_memory(self, kernels: Kernels, weights: np.ndarray | None, unit: bool) -> Blocks:
        if kernels.xp is not np:
            held = SparseDeviceBlocks if sparse.issparse(self.data) else DeviceBlocks
            return held(self.data, kernels, weights, unit)
        kind = SparseBlocks if sparse.issparse(self.data) else MemoryBlocks
        return kind(self.data, kernels, weights, unit)

    def _not_whole(self, needed_by: str, remedy: str) -> ValueError:
        return ValueError(
            f"{needed_by} needs all rows at once, so it cannot take them block by block. If these "
            f"{self.shape[0]:,} x {self.shape[1]:,} values fit in memory, pass {remedy}."
        )


@dataclass(frozen=True)
class _HeldInput(Input):
    """`data` is a `Stream` that `open` reads into memory, for this call, if it fits easily."""

    _held: list[Input] = field(default_factory=list)

    def for_one_pass(self) -> Input:
        return Input(self.data, self.shape)

    def open(
        self,
        backend: str,
        n_threads: int | None,
        job: Workload,
        sample_weight: Any = None,
        unit: bool = False,
    ) -> Blocks:
        if not self._held and fits_easily(math.prod(self.shape) * self.data.dtype.itemsize):
            self._held.append(Input(self.data.to_numpy(n_threads), self.shape))
        if not self._held:
            return super().open(backend, n_threads, job, sample_weight, unit)
        blocks = self._held[0].open(backend, n_threads, job, sample_weight, unit)
        cast(LocalBlocks, blocks).checks = self.data.checks
        return blocks


@dataclass(frozen=True)
class _GpuInput(Input):
    """`data` is a CuPy array."""

    home: Home

    def whole(self, needed_by: str) -> Any:
        return self._on_host

    def beside(self, values: np.ndarray) -> PerRow:
        return self.home(values)

    def _in_memory(self, kernels: Kernels, weights: np.ndarray | None, unit: bool) -> Blocks:
        data = self._on_host if kernels.xp is np else self.data
        return DeviceBlocks(data, kernels, weights, unit, self.home)

    @cached_property
    def _on_host(self) -> Any:
        values = download(self.data)
        return values.astype(np.float64) if values.dtype.name == "bfloat16" else values


@dataclass(frozen=True)
class _DaskInput(Input):
    """`data` is `Partitions`."""

    def described(self, X: Any) -> Any:
        return self.data.meta if hasattr(self.data.meta, "columns") else self.data

    def require_same_order(self, values: Any, name: str) -> None:
        if is_lazy(values):
            self.data.require_same_order(values, name)

    @property
    def is_whole(self) -> bool:
        return False

    @property
    def is_local(self) -> bool:
        return False

    def beside(self, values: np.ndarray) -> PerRow:
        import dask.array as da

        return da.from_array(values, (self.data.sizes,))

    def whole(self, needed_by: str) -> Any:
        raise self._not_whole(needed_by, "X.compute()")

    def open(
        self,
        backend: str,
        n_threads: int | None,
        job: Workload,
        sample_weight: Any = None,
        unit: bool = False,
    ) -> Blocks:
        # A GPU here says nothing of the workers, so only the kind of their blocks may choose one.
        kernels = choose_kernels(backend, n_threads, as_values(self.data.meta))
        self.require_same_order(sample_weight, "sample_weight")
        return self.blocks(kernels, checked_weights(sample_weight, self.shape[0]), unit, n_threads)

    def blocks(
        self, kernels: Kernels, weights: Any = None, unit: bool = False, threads: int | None = None
    ) -> Blocks:
        from fastcluster_engine.blocks.dask.blocks import DaskBlocks

        return DaskBlocks(self.data, kernels, weights, unit, threads)


def as_input(X: Any, allow_sparse: bool = False) -> Input:
    """Recognise `X` and check its shape, without reading its values."""
    if type(X) is np.ndarray and X.ndim == 2:  # The usual kind, spared the tests for the others.
        return Input(numbers(X, "X"), _checked_shape(X.shape))
    if not allow_sparse and is_sparse(X):
        raise TypeError(
            "Sparse input is supported by the k-means family, PCA, neighbours, DBSCAN, HDBSCAN and "
            "spectral clustering, but not here. Convert it with X.toarray(), or reduce it with PCA "
            "first."
        )
    if is_lazy(X):
        from fastcluster_engine.blocks.dask.partitions import Partitions

        partitions = Partitions.of(X)
        return _DaskInput(partitions, _checked_shape(partitions.shape))
    if gpu_of(X) is not None:
        array, home = from_gpu(X)
        return _GpuInput(array, _checked_shape(array.shape), home)
    if isinstance(X, Stream):
        return (_HeldInput if X.worth_holding else Input)(X, _checked_shape(X.shape))
    data = as_values(X)
    return Input(data, _checked_shape(data.shape))


def is_sparse(X: Any) -> bool:
    """Whether `X` is a SciPy sparse matrix, or a Dask array of them."""
    return sparse.issparse(X._meta if is_lazy(X) else X)


def as_values(X: Any) -> Any:
    """Rows in memory as a block that backends can prepare. Its shape is not checked."""
    if gpu_of(X) is not None:
        return from_gpu(X)[0]
    return as_csr(X) if sparse.issparse(X) else as_block(X)


def _checked_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array of shape {shape} instead. Reshape your "
            "data with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    for size, name in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"Found array with 0 {name}(s) (shape={shape}) while a minimum of 1 is required."
            )
    return shape[0], shape[1]


def checked_weights(sample_weight: Any, count: int, signed: bool = False) -> Any:
    """Valid float64 weights, which are lazy if those given are. None stands for ones."""
    if sample_weight is None:
        return None
    if is_lazy(sample_weight):
        from fastcluster_engine.blocks.dask.partitions import in_host_chunks

        weights = in_host_chunks(sample_weight).astype(np.float64)
    else:
        if np.ma.is_masked(sample_weight):
            raise ValueError("sample_weight has masked values. Fill them in; 0 leaves a row out.")
        weights = np.asarray(on_host(sample_weight), np.float64)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(count,)}.")
    weights = weights if weights.ndim else np.full(count, float(weights))
    sizes = abs(weights) if signed else weights
    heaviest = float(sizes.max())
    if not (sizes.min() >= 0 and heaviest < np.inf):
        row = int(np.argmin((sizes >= 0) & (sizes < np.inf)))
        rule = "finite" if signed else "finite and not negative"
        raise ValueError(f"sample_weight must be {rule}: row {row} has {float(weights[row])}.")
    if heaviest == 0:
        raise ValueError("sample_weight is zero for every row; at least one must be non-zero.")
    return weights
