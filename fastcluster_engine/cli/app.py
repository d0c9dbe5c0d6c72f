"""The commands and their own options."""

import gc
import io
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fastcluster_engine import __version__
from fastcluster_engine.cli.console import say
from fastcluster_engine.cli.options import USAGE_ERROR, Options, flag, shared

app = typer.Typer(
    help="Fast, exact clustering of tables and arrays in files.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)

_BAD_INPUT_STATUS = 2
_MAX_K = 20
_THREADS_VARIABLE = "OMP_NUM_THREADS"
_RESUMING = ("init", "any_scale")
_ITERATIVE = ("max_iter", "tol", "n_init", *_RESUMING)
_STARTS = ("k-means++", "hierarchical", "random")
_FITTING = (*_ITERATIVE, "fit_sample", "centers", "save")
_PREPARING = ("columns", "exclude", "categorical", "log", "standardize", "pca")

Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA",
        help="Files, a folder or a glob: CSV, TSV, .xlsx, JSON lines, Parquet, Feather or .npy. "
        "- reads CSV from standard input.",
    ),
]
K = Annotated[
    str | None, typer.Option("-k", metavar="N|auto", help="How many clusters; auto chooses.")
]
MaxK = Annotated[
    int | None, typer.Option(metavar="N", min=2, help=f"The most clusters to try: {_MAX_K}.")
]
Metric = Annotated[
    Literal["euclidean", "cosine"] | None, typer.Option(help="Use cosine for embeddings.")
]
_RowMetric = Literal["euclidean", "sqeuclidean", "cosine", "correlation", "manhattan", "chebyshev"]
RowMetric = Annotated[_RowMetric, typer.Option(help="The distance between rows.")]
AnyMetric = Annotated[
    Literal[_RowMetric, "haversine"],
    typer.Option(help="The distance between rows. haversine takes degrees, and gives kilometres."),
]
Trim = Annotated[
    float | None,
    typer.Option(metavar="F", min=0, max=1, help="The share of far rows to leave out, as -1."),
]
Covariance = Annotated[
    Literal["full", "tied", "diag", "spherical", "auto"] | None,
    typer.Option(help="The shape of each component: full by default, and auto chooses by BIC."),
]
Method = Literal[
    "ward",
    "average",
    "complete",
    "single",
    "weighted",
    "centroid",
    "median",
    "genie",
    "diameter",
    "diana",
]


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status. Bad input gets one line, and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return app(arguments or ["--help"], "fastcluster-engine", standalone_mode=False) or 0
    except USAGE_ERROR as error:
        say("error", " ".join(error.format_message().split()))
    except OSError as error:
        say("error", f"{error.strerror}: {error.filename}" if error.filename else str(error))
    except (ValueError, MemoryError) as error:
        say("error", " ".join(str(error).splitlines()) or "out of memory: lower --memory.")
    except RuntimeError as error:
        from fastcluster_engine.kernels.cuda.card import NoCardError

        if not isinstance(error, NoCardError):
            raise
        say("error", " ".join(str(error).splitlines()))
    return _BAD_INPUT_STATUS


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, flag("Show the version and exit.", "--version", callback=_show_version)
    ] = False,
) -> None:
    pass


def _count(k: str | None, max_k: int | None, options: Options) -> int | range | None:
    if k is None and options.init is None:
        raise ValueError("say how many clusters with -k N, or pass -k auto.")
    if k == "auto":
        return range(1, (max_k or _MAX_K) + 1)
    if k is not None and not (k.isdecimal() and int(k) > 0):
        raise ValueError(f"-k must be a whole number above 0, or auto, not {k!r}.")
    if max_k is not None:
        say("warning", "--max-k has no effect without -k auto.")
    return None if k is None else int(k)


def _resume_collector() -> None:
    """Undo the pause of `main`, for objects made from now on."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


@contextmanager
def _limited(threads: int | None) -> Iterator[None]:
    """Hold the readers, Arrow and BLAS to `threads`. The last two look only as they are loaded."""
    before = os.environ.get(_THREADS_VARIABLE)
    if threads is not None:
        os.environ[_THREADS_VARIABLE] = str(threads)
    try:
        yield
    finally:
        os.environ.pop(_THREADS_VARIABLE, None)
        os.environ.update({} if before is None else {_THREADS_VARIABLE: before})


@contextmanager
def _opened(data: list[str], options: Options, **own: Any) -> Iterator[Any]:
    """The table. Import `commands` inside this, once --threads is in force."""
    with _limited(options.threads):
        from fastcluster_engine.cli.reading import opened

        with opened(data, options, **own) as reading:
            _resume_collector()
            yield reading


def _fit(data: list[str], options: Options, method: str, *own: Any, **named: Any) -> None:
    """Run the function of `fitting` that has this name, or of the module that it names."""
    if options.any_scale and options.init is None:
        say("warning", "--any-scale has no effect without a saved model in --init.")
    with _opened(data, options, degrees=named.get("metric") == "haversine") as reading:
        from fastcluster_engine.cli import commands

        module, _, name = method.rpartition(".")
        fit = getattr(import_module(f"{__package__}.{module or 'fitting'}"), name)
        commands.fit(reading, lambda request: fit(request, *own, **named))


def _in_units(options: Options, metric: str | None = None, **given: object) -> Options:
    """Note an option that is `given` in the columns' units, or a metric that needs their zero."""
    names = [f"--{name.replace('_', '-')}" for name, value in given.items() if value]
    if metric in ("cosine", "correlation"):
        names.append(f"--metric {metric}")
    return replace(options, in_units=next(iter(names), None))


def _require_positive(option: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise ValueError(f"{option} must be a number above 0, not {value:g}.")


@app.command()
@shared()
def kmeans(
    data: Data,
    k: K = None,
    metric: Metric = None,
    refine: Annotated[
        bool, flag("Search on for a lower inertia. -k auto always does.", "--refine")
    ] = False,
    trim: Trim = None,
    min_size: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The fewest rows in a cluster.")
    ] = None,
    max_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most rows in a cluster.")
    ] = None,
    max_k: MaxK = None,
    *,
    options: Options,
) -> None:
    """Cluster rows around k centres: the fastest, for round clusters."""
    if (min_size, max_size) != (None, None) and (k == "auto" or refine or trim):
        raise ValueError("--min-size and --max-size do not go with -k auto, --refine or --trim.")
    start = None
    if options.init and str(options.init) in _STARTS and not options.init.is_file():
        start, options = str(options.init), replace(options, init=None)
    if start and k == "auto":
        raise ValueError("--init needs a number for -k, not auto.")
    count, options = _count(k, max_k, options), _in_units(options, metric)
    _fit(data, options, "kmeans", count, start, metric, refine, trim, min_size, max_size)


@app.command()
@shared()
def gmm(
    data: Data,
    k: K = None,
    covariance: Covariance = None,
    reg_covar: Annotated[
        float | None,
        typer.Option(
            metavar="V",
            min=0,
            help="Added to each variance. By default it follows each column's scale.",
        ),
    ] = None,
    max_k: MaxK = None,
    *,
    options: Options,
) -> None:
    """Fit a Gaussian mixture: stretched clusters, and a probability for each row."""
    options = _in_units(options, reg_covar=reg_covar)
    _fit(data, options, "gmm", _count(k, max_k, options), covariance, reg_covar)


@app.command()
@shared(without=_ITERATIVE)
def hierarchy(
    data: Data,
    k: Annotated[
        int | None, typer.Option("-k", metavar="N", min=1, help="How many clusters.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="T", min=0, help="Or the height at which to cut.")
    ] = None,
    method: Annotated[Method, typer.Option(help="The last two split; the others merge.")] = "ward",
    metric: RowMetric = "euclidean",
    *,
    options: Options,
) -> None:
    """Build a tree of clusters, and cut it."""
    if (k is None) == (threshold is None):
        raise ValueError("say where to cut the tree with either -k or --threshold.")
    options = _in_units(options, metric, threshold=threshold)
    _fit(data, options, "hierarchy", k, threshold, method, metric)


@app.command()
@shared(without=_ITERATIVE)
def dbscan(
    data: Data,
    eps: Annotated[
        float | None,
        typer.Option(metavar="E", help="How far a neighbourhood reaches. Leave it out for a hint."),
    ] = None,
    min_samples: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="The rows within --eps of a core row, with itself."),
    ] = 5,
    metric: AnyMetric = "euclidean",
    *,
    options: Options,
) -> None:
    """Find dense clusters of any shape, and leave the rest as noise."""
    _require_positive("--eps", eps)
    options = _in_units(options, eps=True)  # The hint must be in the units that --eps will have.
    _fit(data, options, "graphs.dbscan", eps, min_samples, metric=metric)


@app.command()
@shared(without=_ITERATIVE)
def hdbscan(
    data: Data,
    min_cluster_size: Annotated[
        int, typer.Option(metavar="N", min=2, help="The fewest rows in a cluster.")
    ] = 5,
    min_samples: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="More gives more noise. By default, the size above."),
    ] = None,
    eps: Annotated[
        float | None, typer.Option(metavar="E", help="Keep together clusters nearer than this.")
    ] = None,
    selection: Annotated[
        Literal["eom", "leaf"], typer.Option(help="The most stable clusters, or the smallest.")
    ] = "eom",
    allow_single_cluster: Annotated[
        bool, flag("Let all of the rows be one cluster.", "--allow-single-cluster")
    ] = False,
    metric: AnyMetric = "euclidean",
    *,
    options: Options,
) -> None:
    """Find clusters of any shape and density, and noise, with no k or distance to choose."""
    _require_positive("--eps", eps)
    own = min_cluster_size, min_samples, eps or 0.0, selection, allow_single_cluster
    _fit(data, _in_units(options, metric, eps=eps), "graphs.hdbscan", *own, metric=metric)


@app.command()
@shared(without=("max_iter", "tol", *_RESUMING))
def spectral(
    data: Data,
    k: Annotated[int, typer.Option("-k", metavar="N", min=1, help="How many clusters.")],
    affinity: Annotated[
        Literal["nearest_neighbors", "rbf"],
        typer.Option(help="Join each row to its neighbours, or to all rows, which few can afford."),
    ] = "nearest_neighbors",
    neighbors: Annotated[
        int | None, typer.Option(metavar="N", min=2, help="Of each row, with itself: 10.")
    ] = None,
    gamma: Annotated[
        float | None, typer.Option(metavar="G", help="rbf is exp(-G * squared distance): 1.")
    ] = None,
    *,
    options: Options,
) -> None:
    """Cut a graph of the rows into k clusters of any shape."""
    _require_positive("--gamma", gamma)
    option, unused = ("--neighbors", neighbors) if affinity == "rbf" else ("--gamma", gamma)
    if unused is not None:
        say("warning", f"{option} has no effect with --affinity {affinity}.")
    options = _in_units(options, gamma=affinity == "rbf" and gamma)
    _fit(data, options, "graphs.spectral", k, affinity, neighbors, gamma)


@app.command()
@shared(without=(*_ITERATIVE, "pca", "truth"))
def pca(
    data: Data,
    n: Annotated[
        float | None,
        typer.Option("-n", metavar="N|SHARE", help="Components, or a share of variance: 10, 0.95."),
    ] = None,
    whiten: Annotated[bool, flag("Give each score variance 1.", "--whiten")] = False,
    *,
    options: Options,
) -> None:
    """Project rows on their principal components. --centers writes the components."""
    if n is not None and not (0 < n < 1 or (n >= 1 and n.is_integer())):
        raise ValueError(f"-n must be a whole number, or a share between 0 and 1, not {n:g}.")
    _fit(data, options, "pca", n if n is None or n < 1 else int(n), whiten)


@app.command()
@shared(without=("n_init", *_RESUMING))
def choose_k(
    data: Data,
    min_k: Annotated[int, typer.Option(metavar="N", min=1, help="The fewest to try.")] = 1,
    max_k: MaxK = None,
    model: Annotated[Literal["kmeans", "gmm"], typer.Option(help="What to fit.")] = "kmeans",
    criterion: Annotated[
        Literal["auto", "calinski_harabasz", "silhouette", "davies_bouldin", "gap", "bic", "aic"],
        typer.Option(metavar="NAME", help="A column of the table, such as silhouette or bic."),
    ] = "auto",
    metric: Metric = None,
    trim: Trim = None,
    covariance: Covariance = None,
    *,
    options: Options,
) -> None:
    """Compare numbers of clusters, and choose one."""
    if min_k >= (max_k := max_k or _MAX_K):
        raise ValueError("--min-k must be below --max-k.")
    if (covariance is not None) if model == "kmeans" else (metric or trim) is not None:
        raise ValueError("--metric and --trim are for --model kmeans, and --covariance for gmm.")
    own = {"metric": metric, "trim": trim, "covariance_type": covariance}
    options = _in_units(options, metric)
    _fit(data, options, "choose", range(min_k, max_k + 1), model, criterion, **own)


@app.command()
@shared(without={*_FITTING, *_PREPARING} - {"any_scale"})
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by --save.")],
    data: Data,
    *,
    options: Options,
) -> None:
    """Apply a saved model to new rows, prepared as its own were."""
    with _opened(data, options, model=model) as reading:
        from fastcluster_engine.cli import commands

        commands.predict(reading, model)


@app.command()
@shared(without=(*_FITTING, "output", "keep"))
def evaluate(
    data: Data,
    labels: Annotated[
        str, typer.Option(metavar="COLUMN|FILE", help="The clusters: one label for each row.")
    ],
    metric: AnyMetric = "euclidean",
    *,
    options: Options,
) -> None:
    """Score a clustering, alone or against known classes."""
    options = _in_units(options, metric)
    with _opened(data, options, labels=labels, degrees=metric == "haversine") as reading:
        from fastcluster_engine.cli import commands

        commands.evaluate(reading, labels, metric)


@app.command()
def info(json: Annotated[bool, flag("Print JSON.", "--json")] = False) -> None:
    """Show the versions, the processor, and which backends can run."""
    from fastcluster_engine.cli.info import show

    show(json)


@app.command()
def warmup(
    processes: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="By default, as many as cores and memory allow."),
    ] = None,
    quiet: Annotated[bool, flag("Print only errors.", "--quiet", "-q")] = False,
) -> None:
    """Compile every kernel now, for an image or a CI cache, so that no later run has to."""
    from fastcluster_engine.cli.warmup import warm_up

    _resume_collector()
    warm_up(processes, quiet)


@app.command()
def demo(
    k: Annotated[int, typer.Option("-k", metavar="N", min=2, max=4096, help="Colours.")] = 64,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Save the picture, as PNG."),
    ] = None,
) -> None:
    """Reduce two photographs to k colours, in a race with scikit-learn."""
    if not find_spec("PIL"):
        raise ValueError("the demo reads its photographs with Pillow: pip install pillow.")
    from fastcluster_engine.cli.demo import race

    _resume_collector()
    race(k, output)
