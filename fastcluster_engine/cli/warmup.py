"""The `warmup` command: filling the kernels' disk cache by running `warmup_jobs` in processes.

Numba compiles on one thread at a time, so threads would not help.
"""

import multiprocessing
import os
import signal
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

from numba import config

from fastcluster_engine.cli.console import Reporter
from fastcluster_engine.cli.warmup_jobs import JOBS
from fastcluster_engine.kernels.runtime import compiler, sources
from fastcluster_engine.kernels.runtime.pool import default_threads
from fastcluster_engine.kernels.runtime.target import DESCRIPTION
from fastcluster_engine.memory import available_memory

_PROCESS_BYTES = 2**30
"""What one process may come to hold, with room to spare."""


def warm_up(processes: int | None, quiet: bool) -> None:
    """Raises OSError or ValueError unless every kernel is in the cache afterwards."""
    folder = _writable_folder()
    processes = processes or max(
        1, int(min(default_threads(), available_memory() / _PROCESS_BYTES))
    )
    before = _entries(folder)
    with Reporter(quiet).listening() as reporter:
        reporter.stage("Compiling")
        for done, _ in enumerate(_in_processes(JOBS, processes), 1):
            seconds_each = (time.monotonic() - reporter.started) / done
            reporter.advance("Compiling", done, len(JOBS), seconds_each)
    if quiet:
        return
    new = len(_entries(folder).items() - before.items())
    seconds = time.monotonic() - reporter.started
    print(f"Compiled {new} kernels for this processor ({DESCRIPTION}) in {seconds:.0f} s.")
    for store in compiler.stores():
        if sizes := [path.stat().st_size for path in _entries(store.folder)]:
            print(f"{len(sizes)} kernels take {sum(sizes) / 1e6:.0f} MB in {store.folder}")


def _writable_folder() -> Path:
    """The first choice is demanded if the user named it: any other would be lost with the job."""
    if not (stores := compiler.stores()):
        raise OSError("kernels cannot be cached with this Numba, or without the package's source.")
    folder = stores[0 if config.CACHE_DIR else -1].folder
    try:
        os.makedirs(folder.parent, exist_ok=True)
        tempfile.TemporaryFile(dir=folder.parent).close()
    except OSError as error:
        raise _unwritable(folder, error) from None
    return folder


def _unwritable(folder: Path, error: OSError) -> OSError:
    return OSError(
        f"cannot write the kernel cache in {folder.parent}: {error.strerror}. "
        "Set NUMBA_CACHE_DIR to a folder that can be written."
    )


def _entries(folder: Path) -> dict[Path, int]:
    """When each was written. Those with a suffix are drafts."""
    return {path: path.stat().st_mtime_ns for path in folder.glob("*") if not path.suffix}


def _in_processes(jobs: Sequence[partial[None]], processes: int) -> Iterator[None]:
    """Yield as each job ends. An error or Ctrl-C, which only this process heeds, stops them all."""
    context, others = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
    ignored = signal.SIGINT, signal.SIG_IGN
    with ProcessPoolExecutor(min(processes, len(jobs)), context, signal.signal, ignored) as pool:
        try:
            for future in as_completed([pool.submit(_run, job) for job in jobs]):
                yield future.result()
        except BrokenProcessPool:
            raise OSError(
                "a compiling process was killed, perhaps for want of memory. Lower --processes."
            ) from None
        finally:
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()


def _run(job: partial[None]) -> None:
    warnings.simplefilter("ignore")
    try:
        job()
    except Exception as error:
        name = f"{job.func.__name__}({', '.join(map(str, job.args))})"
        raise ValueError(f"the job {name} failed with {type(error).__name__}: {error}") from None
    if (store := compiler.stores()[-1]).failure is not None:
        raise _unwritable(store.folder, store.failure)
    if not (sources.unchanged() and sources.bytecode_is_current()):
        raise OSError("the package's files have changed, so its kernels were not cached.")
