"""Results for each row, which may live on a device or be lazy."""

from typing import Any


def is_lazy(value: Any) -> bool:
    """Whether this is a Dask array, frame or series."""
    return hasattr(type(value), "__dask_graph__") and hasattr(value, "_meta")


def on_host(value: Any) -> Any:
    """A CuPy, PyTorch or Dask array as a NumPy array. Anything else is returned as it is."""
    if is_lazy(value):
        from fastcluster_engine.blocks.dask.partitions import computed

        value = computed(value)
    if hasattr(value, "detach"):
        return value.detach().cpu().numpy()
    return value.get() if hasattr(value, "__cuda_array_interface__") else value
