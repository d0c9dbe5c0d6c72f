"""Results for each row, which may live on a device or be lazy."""

from typing import Any


def on_host(value: Any) -> Any:
    """A CuPy, PyTorch or Dask array as a NumPy array. Anything else is returned as it is."""
    if hasattr(value, "__dask_graph__"):
        value = value.compute()
    if hasattr(value, "detach"):
        return value.detach().cpu().numpy()
    return value.get() if hasattr(value, "__cuda_array_interface__") else value
