"""The second half of every command: fit or load a model, apply it, and write the results."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fastcluster_engine.cli import (
    categories,
    earth,
    fitting,
    outputs,
    preparation,
    rows,
    saved,
    summary,
    summary_text,
    verdict,
)
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.fitting import FitRequest, Fitted
from fastcluster_engine.cli.labelling import label, original_means
from fastcluster_engine.cli.options import Options
from fastcluster_engine.cli.reading import Opened
from fastcluster_engine.cli.summary import Summary
from fastcluster_engine.cli.tables.opening import open_table
from fastcluster_engine.persistence.atomic import replacing

log = logging.getLogger(__name__)

_SILHOUETTE_ROWS = 50_000
"""The most whose pairs `evaluate` compares, which takes about a second."""


@dataclass(frozen=True)
class _Result:
    """What a command has to write."""

    facts: Summary
    fitted: Fitted | None = None
    labels: np.ndarray | None = None
    per_row: Iterable[pa.Table] = ()
    """The columns of -o for the kept rows."""
    centres: Callable[[], pa.Table] = pa.Table
    no_label: int = -1
    """That of a dropped row in .npy."""
    metric: str = "euclidean"
    fresh: bool = False
    """Whether this run fitted the model."""


def fit(run: Opened, method: Callable[[FitRequest], Fitted]) -> None:
    """Fit a model by `method`, and apply it to every row."""
    options, resumed = run.options, None
    if options.init is None:
        assert run.data is not None
        data = fitting.projected(FitRequest(run.data, run.reporter))
    else:
        old = saved.load_model(options.init)
        data, resumed = saved.dataset_for(run.table, old.recipe, run.reserved, options), old.model
        saved.refuse_other_features(data)
    sampled = (options.fit_sample or len(data.raw)) < len(data.raw)
    with _naming_zero_rows(data):
        fitted = method(FitRequest(data, run.reporter, resumed))
        result = _applied(
            run, data, fitted, trained=not sampled or fitting.limits_sizes(fitted.model)
        )
    # Any other mixture learns each column's scale.
    if getattr(fitted.model, "covariance_type", "spherical") == "spherical":
        preparation.warn_of_dominant_column(data)
    facts = summary.of_fit(fitted) | ({"fitted_rows": options.fit_sample} if sampled else {})
    _finish(run, data, replace(result, facts=result.facts | facts, fresh=True))


def predict(run: Opened, path: Path) -> None:
    """Apply a saved model to every row."""
    old = saved.load_model(path)
    data = saved.dataset_for(run.table, old.recipe, run.reserved, run.options)
    old.model.set_params(**fitting.placement(run.options))
    with _naming_zero_rows(data):
        result = _applied(run, data, Fitted(old.model, centres=old.centers), trained=False)
    _finish(run, data, result)


def evaluate(run: Opened, source: str, metric: str) -> None:
    """Judge the labels in a column or a file."""
    assert run.data is not None
    data = fitting.projected(FitRequest(run.data, run.reporter))
    cells = run.table.column(run.labels) if run.labels else _labels_in(source, run.table.count)
    names, codes = categories.codes_of(cells)
    if not (judged := codes[data.kept] >= 0).any():
        raise ValueError(f"{source} has no labels.")
    if not judged.all():
        log.info("left out %d rows whose label is empty.", (~judged).sum())
        data = data.only(judged)
    for noise in {"-1", "-1.0"} & set(names):  # pandas writes the second beside an empty cell.
        place = names.index(noise)
        codes, _ = np.where(codes == place, -1, codes - (codes > place)), names.pop(place)
    preparation.warn_of_dominant_column(data)
    run.reporter.stage("Scoring")
    inside = (labels := codes[data.kept]) >= 0
    if inside.sum() > _SILHOUETTE_ROWS:
        log.info("the silhouette is that of a sample of %s rows.", f"{_SILHOUETTE_ROWS:,}")
    facts = {"method": source, **summary.of_clusters(data, labels, names, metric)}
    if inside.any():
        with _naming_zero_rows(scored := data if inside.all() else data.only(inside)):
            facts |= summary.scores(data, scored.X, labels[inside], metric, _SILHOUETTE_ROWS)
    _finish(run, data, _Result(facts, labels=labels, metric=metric))


def _labels_in(path: str, count: int) -> Any:
    if outputs.is_matrix(Path(path)):
        if (array := np.load(path).squeeze()).ndim != 1:
            raise ValueError(
                f"{path} must hold one label for each row, not the shape {array.shape}."
            )
        cells = pa.chunked_array([pa.array(array, mask=array == outputs.NO_VALUE)])
    else:
        table = open_table([path], Options(), keep_blank=True)
        only = len(table.names) == 1
        cells = table.column(table.names[0] if only else table.find("cluster", "--labels"))
    if len(cells) != count:
        raise ValueError(f"{path} has {len(cells):,} labels, but the data has {count:,} rows.")
    return cells


@contextmanager
def _naming_zero_rows(data: Dataset) -> Iterator[None]:
    """The engine would number such a row among those kept, from 0."""
    try:
        yield
    except ValueError as error:
        if "cosine" not in str(error):
            raise
        for span, block in rows.blocks(data.X):
            for row in np.flatnonzero(~block.any(axis=1)):
                place = data.locate(span.start + row)
                raise ValueError(f"{place} is all zeros, so it has no cosine distance.") from None
        raise


def _method(model: Any) -> str:
    if hasattr(model, "explained_variance_"):
        return "PCA"
    if hasattr(model, "covariance_type"):
        return f"Gaussian mixture ({model.covariance_type})"
    metric = "" if model.metric == "euclidean" else f", {model.metric}"
    if hasattr(model, "cluster_centers_"):
        return f"k-means{metric}"
    if hasattr(model, "eps"):
        factor, unit = earth.unit(model.metric)
        return f"DBSCAN (eps {model.eps * factor:g}{unit}, min samples {model.min_samples}{metric})"
    if hasattr(model, "min_cluster_size"):
        return f"HDBSCAN (min cluster size {model.min_cluster_size}{metric})"
    if hasattr(model, "affinity"):
        graphs = {"nearest_neighbors": f"{model.n_neighbors} neighbours"}
        return f"Spectral clustering ({graphs.get(model.affinity, model.affinity)})"
    return f"Hierarchy ({getattr(model, 'linkage', None) or model.method}{metric})"


def _applied(run: Opened, data: Dataset, fitted: Fitted, trained: bool) -> _Result:
    model, options, features = fitted.model, run.options, data.recipe.names
    facts = {"method": _method(model)}
    if hasattr(model, "explained_variance_"):
        if run.truth is not None:
            raise ValueError("--truth needs a model that clusters, not a PCA.")
        names = [f"pc{number + 1}" for number in range(model.n_components_)]
        lead = {} if outputs.is_matrix(options.centers) else {"component": names}
        return _Result(
            facts | summary.of_components(data, model),
            fitted,
            per_row=(
                outputs.table_of({}, names, model.transform(b)) for _, b in rows.blocks(data.X)
            ),
            centres=lambda: outputs.table_of(lead, features, model.components_),
        )
    run.reporter.stage("Labelling")
    found = label(model, data, fitted.centres, trained)
    if hasattr(model, "n_clusters_"):
        fitted = replace(fitted, centres=found.centres)
    measures = {} if outputs.is_matrix(options.output) else found.measures
    numbers = {} if outputs.is_matrix(options.centers) else {"cluster": np.arange(found.k)}

    def centres() -> np.ndarray:
        if found.centres is None:
            return original_means(data, found.labels, found.k, model.metric)
        return data.recipe.undo(found.centres)

    return _Result(
        facts | summary.of_labelling(data, model, found),
        fitted,
        found.labels,
        [pa.table({"cluster": found.labels, **measures})],
        lambda: outputs.table_of(numbers, features, centres()),
        outputs.NO_VALUE if hasattr(model, "min_samples") else -1,
        getattr(model, "metric", "euclidean"),
    )


def _finish(run: Opened, data: Dataset, result: _Result) -> None:
    """Write every file, or none of them, and print the summary."""
    options, fitted = run.options, result.fitted
    paths = [options.output, options.centers, options.report, options.save]
    facts = summary.of_data(data) | result.facts
    if run.truth is not None and result.labels is not None:
        facts |= summary.against_truth(data, run.truth, result.labels)
    if result.labels is not None and (options.json or options.report or not options.quiet):
        run.reporter.stage("Judging")
        clusters = facts["clusters"]
        judged = verdict.judge(data, result.labels, clusters, result.metric, fitted, result.fresh)
        facts = judged | facts | summary.of_categories(data, result.labels, clusters)
    facts["written"] = [str(path) for path in paths if path not in (None, outputs.STDOUT)]
    if fitted is not None and not any(paths):
        log.info("nothing was written: -o FILE writes the result for each row.")
    run.reporter.stage("Writing")
    piped = options.output == outputs.STDOUT
    with ExitStack() as drafts:
        if options.output is not None:
            ids = [] if outputs.is_matrix(options.output) else data.selection.identifying
            tables = outputs.by_input_row(
                data, ids if run.keep is None else run.keep, result.per_row
            )
            if piped:
                run.reporter.pause()
            file = sys.stdout.buffer if piped else drafts.enter_context(replacing(options.output))
            outputs.write_table(file, options.output, tables, data.table.count, result.no_label)
        if options.centers is not None:
            file, centres = drafts.enter_context(replacing(options.centers)), result.centres()
            outputs.write_table(file, options.centers, [centres], len(centres))
        facts |= {"notes": run.reporter.notes, "seconds": time.monotonic() - run.reporter.started}
        if options.report is not None:
            from fastcluster_engine.cli.report import report

            page = report(facts, data, fitted, result.labels, result.fresh)
            drafts.enter_context(replacing(options.report)).write(page.encode(errors="replace"))
        if options.save is not None and fitted is not None:
            saved.save_model(fitted.model, data.recipe, options.save, fitted.centres)
    run.reporter.pause()
    if options.json or not options.quiet:
        summary_text.print_summary(facts, sys.stderr if piped else sys.stdout, options.json)
