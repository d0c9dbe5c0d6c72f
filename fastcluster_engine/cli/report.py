"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources
from itertools import zip_longest
from string import Template
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.hierarchy.tree import truncate
from fastcluster_engine.cli import categories, charts, earth, extremes
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.fitting import Fitted, placement
from fastcluster_engine.cli.summary import Summary, usual
from fastcluster_engine.cli.summary_text import (
    Section,
    figure,
    headline,
    sections,
    shown_clusters,
    verdict,
)
from fastcluster_engine.cli.tables.table import counted
from fastcluster_engine.estimators.pca import PCA
from fastcluster_engine.model_selection.choice import TITLES

_PROFILED_FEATURES = 12
"""The most features in the table of profiles."""
_BRANCHES, _MOST_NAMED_LEAVES = 30, 75
"""The leaves drawn of a large tree, and the most rows that are each drawn."""
_MARGIN_WIDTHS = 1
"""Noise and far rows are drawn as far as this many widths of the other rows beyond them."""
_FULL_SHADE_DEVIATIONS = 2
"""Standard deviations."""


def report(
    facts: Summary, data: Dataset, fitted: Fitted | None, labels: np.ndarray | None, fresh: bool
) -> str:
    """The page for a run. `fresh` says that it fitted the model."""
    parts, cards = sections(facts), []
    colours = []
    if labels is not None:
        heading, sentences = map(escape, verdict(facts))
        tone = "good" if facts["verdict"] == "clear" else "doubtful"
        cards.append(_card("", f"<p><b>{heading}</b> {sentences}</p>", f"wide verdict {tone}"))
        colours = list(map(charts.colour, shown_clusters(facts)))
    cards.append(_card("", _table(parts.pop("result"), colours), "wide result"))
    tables = {name: _table(section) for name, section in parts.items()}
    cards.append(_card(*_projection(facts, data, labels, fitted and fitted.model)))
    if labels is not None:
        cards.append(_card("Cluster sizes", _sizes(facts) + tables.pop("quality", "")))
    if "means" in facts:
        title = "Profiles: each cluster's means, red above the overall mean and blue below"
        cards.append(_card(title, _profiles(facts), "wide"))
    if fitted is not None:
        cards += [_card(title, chart) for title, chart in _model_charts(fitted) if chart]
        model = fitted.model
        if hasattr(model, "n_clusters_") and len(getattr(model, "linkage_matrix_", ())):
            cards.append(_card(*_dendrogram(model.linkage_matrix_, model.labels_, data, fresh)))
    if notes := "".join(f"<li>{escape(note)}</li>" for note in facts["notes"]):
        tables["overview"] += f'<ul class="notes">{notes}</ul>'
    last = "agreement", "choice", "overview"
    cards += [_card("", tables[name], name) for name in last if name in tables]
    page = Template(resources.files(__package__).joinpath("report.html").read_text("utf-8"))
    return page.substitute(title=escape(headline(facts)), cards="\n".join(cards))


def _card(title: str, body: str, kind: str = "") -> str:
    heading = title and f"<h2>{escape(title)}</h2>"
    return f'<section class="{kind}">{heading}{body}</section>'


def _table(section: Section, colours: Sequence[str] = ()) -> str:
    """The first rows begin with dots of these `colours`."""

    def row(cells: Sequence[str], tag: str, colour: str | None = None) -> str:
        sides = ("right" if side == ">" else "left" for side in section.align)
        texts = [_dot(colour) + escape(cells[0]), *map(escape, cells[1:])]
        pairs = zip(texts, sides, strict=True)
        return "<tr>" + "".join(f'<{tag} class="{s}">{text}</{tag}>' for text, s in pairs) + "</tr>"

    heading = section.title and f"<h2>{escape(section.title)}</h2>"
    head = f"<thead>{row(section.header, 'th')}</thead>" if section.header else ""
    body = "".join(row(cells, "td", colour) for cells, colour in zip_longest(section.rows, colours))
    return f"{heading}<table>{head}<tbody>{body}</tbody></table>"


def _dot(colour: str | None) -> str:
    return f'<i style="background:{colour}"></i>' if colour else ""


def _projection(
    facts: Summary, data: Dataset, labels: np.ndarray | None, model: Any
) -> tuple[str, str]:
    own = np.zeros(len(data.sampled), int) if labels is None else labels[data.sampled]
    clustered = own >= 0 if (own >= 0).sum() > 2 else np.ones(len(own), bool)
    points, titles = _plane(data, clustered, model)
    # Far rows, in a cluster or not, would squeeze the others into a dot.
    framed = points[clustered][~extremes.far(points[clustered]).any(axis=1)]
    framed = np.vstack([framed, np.percentile(points, [25, 75], axis=0)])
    margin = _MARGIN_WIDTHS * np.ptp(framed, axis=0)
    near = (points >= framed.min(axis=0) - margin) & (points <= framed.max(axis=0) + margin)
    drawn = near.all(axis=1)
    title = "The rows" if len(points) == len(data.raw) else f"A sample of {len(points):,} rows"
    title += ", with noise in grey" if (own < 0).any() else ""
    title += "" if drawn.all() else f" ({counted((~drawn).sum(), 'row')} outside the frame)"
    shown = {} if labels is None else shown_clusters(facts)
    names = {label: str(cluster["cluster"]) for label, cluster in shown.items()}
    return title, charts.scatter(points[drawn], own[drawn], names, titles)


def _plane(data: Dataset, clustered: np.ndarray, model: Any) -> tuple[np.ndarray, list[str]]:
    """The sample in two dimensions, and the axes' titles. Noise and far rows have no say."""
    points, recipe = data.sample, data.recipe
    titles = [*recipe.names, "row"]
    if recipe.degrees:
        north, east = points.T
        across_date_line = np.ptp(east % 360) < np.ptp(east) / 2
        return np.column_stack([east % 360 if across_date_line else east, north]), titles[1::-1]
    if points.shape[1] <= 2 or len(points) <= 2:
        return np.column_stack([points, data.sampled])[:, :2], titles
    X = recipe.scaled(points)
    near = ~extremes.far(X).any(axis=1)
    if 2 * (near & clustered).sum() > max(4, clustered.sum()):
        clustered = clustered & near
        # A far value shrinks the rest of a standardised column, and a mixture has no use for units.
        if recipe.scales is not None or hasattr(model, "covariance_type"):
            spread = X[near].std(axis=0)
            X = X / np.where(recipe.indicators | (np.ptp(X[near], axis=0) == 0), 1, spread)
    plane = PCA(2, random_state=0, **placement(data.options)).fit(X[clustered])
    shares = [f", {share:.0%} of the variance" for share in plane.explained_variance_ratio_]
    if hasattr(model, "explained_variance_"):  # Its own table has the shares, of every row.
        shares = [" of the rows drawn"] * 2
    return plane.transform(X), [f"component {n}{share}" for n, share in enumerate(shares, 1)]


def _sizes(facts: Summary) -> str:
    shown = shown_clusters(facts)
    if facts["noise"]:
        shown[-1] = {"cluster": "noise", "size": facts["noise"]}
    names = [str(cluster["cluster"]) for cluster in shown.values()]
    return charts.bars(list(shown), names, [cluster["size"] for cluster in shown.values()])


def _profiles(facts: Summary) -> str:
    shown, far = shown_clusters(facts), facts["without_far_values"]
    overall, spreads = ({name: usual(facts, name)[n] for name in facts["means"]} for n in (0, 1))

    def apart(cluster: dict[str, Any], name: str) -> float:
        offset = np.nan_to_num(cluster["means"][name] - overall[name])
        return offset / spreads[name] if spreads[name] else 0.0

    def cell(cluster: dict[str, Any], name: str) -> str:
        shade = np.clip(apart(cluster, name) / _FULL_SHADE_DEVIATIONS, -1, 1)
        tint = f"rgb({'214 69 80' if shade > 0 else '59 116 196'} / {0.6 * abs(shade):.2f})"
        return f'<td style="background:{tint}">{figure(cluster["means"][name], spreads[name])}</td>'

    ranked = sorted(overall, key=lambda name: -sum(apart(c, name) ** 2 for c in shown.values()))
    names = [name for name in overall if name in ranked[:_PROFILED_FEATURES]]
    rows = [
        f"<tr><th>{_dot(charts.colour(label))}{escape(str(c['cluster']))}</th>"
        + "".join(cell(c, name) for name in names)
        + "</tr>"
        for label, c in shown.items()
    ]
    head = "".join(f"<th>{escape(name)}</th>" for name in names)
    foot = "".join(f"<td>{figure(overall[n], spreads[n])}{'*' * (n in far)}</td>" for n in names)
    note = "<small>* without a few far values</small>" if any(name in far for name in names) else ""
    overall_title = "all but noise" if facts["noise"] else "all"
    return (
        f'<table class="profiles"><thead><tr><th>cluster</th>{head}</tr></thead>'
        f"<tbody>{''.join(rows)}<tr><th>{overall_title}</th>{foot}</tr></tbody></table>{note}"
    )


def _model_charts(fitted: Fitted) -> Iterator[tuple[str, str]]:
    model, choice = fitted.model, fitted.choice
    if choice is not None:
        for name in dict.fromkeys(n for n in ("inertia", choice.criterion) if n in choice.table):
            title = "Scree plot" if name == "inertia" else f"The {TITLES[name]}, which chose k"
            ks, values = choice.table["k"], choice.table[name]
            yield title, charts.curve(ks, values, ("k", TITLES[name]), chosen=choice.k)
    if history := fitted.history:
        shifts = hasattr(model, "cluster_centers_")
        titles = "iteration", "squared shift of the centres" if shifts else "mean log-likelihood"
        steps = np.arange(1, len(history) + 1)
        yield "Convergence", charts.curve(steps, np.array(history), titles, logarithmic=shifts)
    if hasattr(model, "explained_variance_"):
        shares = 100 * model.explained_variance_ratio_
        titles = "component", "% of the variance"
        yield "Scree plot", charts.curve(np.arange(1, len(shares) + 1), shares, titles)
    if fitted.spacing is not None:
        percents, title = np.arange(1, 100), "The eps that gives rows enough neighbours"
        titles = "% of the rows", f"eps{earth.unit(model.metric)[1].replace(' ', ', in ')}"
        reached = fitted.spacing[1:-1].searchsorted(model.eps * earth.unit(model.metric)[0])
        chart = charts.curve(percents, fitted.spacing[percents], titles, chosen=reached)
        yield f"{title}, with this run dashed", chart


def _dendrogram(
    tree: np.ndarray, labels: np.ndarray, data: Dataset, fresh: bool
) -> tuple[str, str]:
    count = len(labels)
    if len(tree) + 1 == count:
        rows, clusters, firsts = np.ones(count, np.intp), labels, np.arange(count)
    else:  # A divisive tree ends at its clusters.
        clusters, firsts, rows = np.unique(labels, return_index=True, return_counts=True)
    most = count if count <= _MOST_NAMED_LEAVES else _BRANCHES
    top, nodes, sizes = truncate(tree, most, rows)
    # A branch is of one cluster if its leaves' labels have no variance.
    leaves, sums, squares = (truncate(tree, most, clusters.astype(float) ** p)[2] for p in range(3))
    owners = sums // leaves
    owners[owners**2 * leaves != squares] = -1
    names = np.array([counted(size, "row") for size in sizes], object)
    title, note = "The tree" if len(sizes) == count else "The top of the tree", ""
    if (single := sizes == 1).any():
        own = firsts[nodes[single]]
        if fresh and data.options.fit_sample is not None:
            own = data.random_rows(data.options.fit_sample)[own]
        cells = _names_of(data, own) if fresh else []  # A saved tree is of other rows.
        if len(set(filter(None, cells))) == len(own) == len(sizes):
            names[single] = cells
        elif fresh:  # A name alone may not lead to its row, or may look like a branch's.
            numbers = np.flatnonzero(data.kept)[own] + 1
            names[single] = [f"#{n} {cell}".strip() for n, cell in zip(numbers, cells, strict=True)]
            note = "<small>#1 is the table's first row.</small>"
    return title, charts.dendrogram(top, names.tolist(), sizes, owners) + note


def _names_of(data: Dataset, numbers: np.ndarray) -> list[str]:
    """The id, or else the first text, of each of these kept rows; "" where there is none."""
    if not (column := data.selection.identifying[:1]):
        return [""] * len(numbers)
    cells = categories.cells_at(data, column, np.sort(numbers))[0].to_pylist()
    return ["" if cells[n] is None else str(cells[n]) for n in numbers.argsort().argsort()]
