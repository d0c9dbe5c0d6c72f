"""The `info` command."""

import json
import platform
from dataclasses import asdict
from importlib import metadata

from fastcluster_engine import __version__

_PACKAGES = ("numpy", "numba", "scipy", "scikit-learn", "pyarrow", "dask")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def show(as_json: bool) -> None:
    from fastcluster_engine.backends import describe_backends
    from fastcluster_engine.kernels.runtime.target import DESCRIPTION

    system = {
        "fastcluster-engine": __version__,
        **{package: _version(package) for package in _PACKAGES},
        "python": platform.python_version(),
        "system": f"{platform.system()} on {platform.machine()}",
        "cpu kernels": DESCRIPTION,
    }
    backends = describe_backends()
    if as_json:
        print(json.dumps({**system, "backends": list(map(asdict, backends))}, indent=2))
        return
    for name, value in system.items():
        print(f"{name:<20}{value}")
    print("\nBackends")
    for status in backends:
        state = "ready" if status.available else "unavailable"
        print(f"  {status.name:<11}{state:<13}{status.detail}")
