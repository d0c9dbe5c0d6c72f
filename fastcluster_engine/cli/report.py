"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Iterator
from html import escape
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from fastcluster_engine.algorithms.hierarchy.tree import truncate
from fastcluster_engine.cli import charts, earth
from fastcluster_engine.cli.dataset import Dataset
from fastcluster_engine.cli.fitting import Fitted, placement
from fastcluster_engine.cli.summary import Summary
from fastcluster_engine.cli.summary_text import Section, figure, headline, sections, shown_clusters
from fastcluster_engine.estimators.pca import PCA
from fastcluster_engine.model_selection.choice import TITLES

_PROFILED_FEATURES = 12
"""The most features in the table of profiles."""
_BRANCHES = 30
_NOISE_MARGIN = 1
"""Noise is drawn as far as this many widths of the other rows beyond them."""
_FULL_SHADE = 2
"""Standard deviations."""


def report(facts: Summary, data: Dataset, fitted: Fitted | None, labels: np.ndarray | None) -> str:
    """The page for a run."""
    overview, *tables = map(_table, sections(facts))
    broad = [table for table in tables if "<thead>" in table]
    scores = [table for table in tables if table not in broad]
    notes = "".join(f"<li>{escape(note)}</li>" for note in facts["notes"])
    cards = [_card("", overview + (notes and f'<ul class="notes">{notes}</ul>'), wide=True)]
    cards.append(_card(*_projection(facts, data, labels)))
    if labels is not None:
        cards.append(_card("Cluster sizes", _sizes(facts) + "".join(scores[:1])))
    if "means" in facts:
        title = "Profiles: each cluster's means, red above the overall mean and blue below"
        cards.append(_card(title, _profiles(facts), wide=True))
    if fitted is not None:
        cards += [_card(title, chart) for title, chart in _model_charts(fitted) if chart]
    cards += [_card("", table) for table in scores[1:]]
    cards += [_card("", table, wide=True) for table in broad]
    page = Template(resources.files(__package__).joinpath("report.html").read_text("utf-8"))
    return page.substitute(title=escape(headline(facts)), cards="\n".join(cards))


def _card(title: str, body: str, wide: bool = False) -> str:
    heading = title and f"<h2>{escape(title)}</h2>"
    return f'<section class="{"wide" * wide}">{heading}{body}</section>'


def _table(section: Section) -> str:
    def row(cells: Any, tag: str) -> str:
        sides = ("right" if side == ">" else "left" for side in section.align)
        pairs = zip(cells, sides, strict=True)
        return (
            "<tr>" + "".join(f'<{tag} class="{s}">{escape(c)}</{tag}>' for c, s in pairs) + "</tr>"
        )

    heading = section.title and f"<h2>{escape(section.title)}</h2>"
    head = f"<thead>{row(section.header, 'th')}</thead>" if section.header else ""
    body = "".join(row(cells, "td") for cells in section.rows)
    return f"{heading}<table>{head}<tbody>{body}</tbody></table>"


def _projection(facts: Summary, data: Dataset, labels: np.ndarray | None) -> tuple[str, str]:
    own = np.zeros(len(data.sampled), int) if labels is None else labels[data.sampled]
    points, titles = _plane(data, own >= 0)
    # Far noise would squeeze the clusters into a dot.
    framed = np.vstack([points[own >= 0], np.percentile(points, [25, 75], axis=0)])
    margin = _NOISE_MARGIN * np.ptp(framed, axis=0)
    near = (points >= framed.min(axis=0) - margin) & (points <= framed.max(axis=0) + margin)
    drawn = near.all(axis=1) | (own < 0).all()
    title = "The rows" if len(points) == len(data.raw) else f"A sample of {len(points):,} rows"
    title += ", with noise in grey" * bool((own < 0).any())
    title += f" ({(~drawn).sum():,} too far out to draw)" * (not drawn.all())
    shown = {} if labels is None else shown_clusters(facts)
    names = {label: str(cluster["cluster"]) for label, cluster in shown.items()}
    return title, charts.scatter(points[drawn], own[drawn], names, titles)


def _plane(data: Dataset, clustered: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The sample in two dimensions, which suit its `clustered` rows, and the axes' titles."""
    points, titles = data.sample, [*data.recipe.names, "row"]
    if data.recipe.degrees:
        north, east = points.T
        across_date_line = np.ptp(east % 360) < np.ptp(east) / 2
        return np.column_stack([east % 360 if across_date_line else east, north]), titles[1::-1]
    if points.shape[1] > 2 and len(points) > 2:
        X = data.recipe.scaled(points)
        plane = PCA(2, random_state=0, **placement(data.options))
        shares = plane.fit(X[clustered] if clustered.sum() > 2 else X).explained_variance_ratio_
        titles = [f"component {n}, {s:.0%} of the variance" for n, s in enumerate(shares, 1)]
        return plane.transform(X), titles
    return np.column_stack([points, data.sampled])[:, :2], titles


def _sizes(facts: Summary) -> str:
    shown = shown_clusters(facts)
    if facts["noise"]:
        shown[-1] = {"cluster": "noise", "size": facts["noise"]}
    names = [str(cluster["cluster"]) for cluster in shown.values()]
    return charts.bars(list(shown), names, [cluster["size"] for cluster in shown.values()])


def _profiles(facts: Summary) -> str:
    shown, overall, spreads = shown_clusters(facts), facts["means"], facts["deviations"]

    def apart(cluster: dict[str, Any], name: str) -> float:
        offset = np.nan_to_num(cluster["means"][name] - overall[name])
        return offset / spreads[name] if spreads[name] else 0.0

    def cell(cluster: dict[str, Any], name: str) -> str:
        shade = np.clip(apart(cluster, name) / _FULL_SHADE, -1, 1)
        tint = f"rgb({'214 69 80' if shade > 0 else '59 116 196'} / {0.6 * abs(shade):.2f})"
        return f'<td style="background:{tint}">{figure(cluster["means"][name], spreads[name])}</td>'

    ranked = sorted(overall, key=lambda name: -sum(apart(c, name) ** 2 for c in shown.values()))
    names = [name for name in overall if name in ranked[:_PROFILED_FEATURES]]
    rows = [
        f'<tr><th><i style="background:{charts.colour(label)}"></i>{escape(str(c["cluster"]))}</th>'
        + "".join(cell(c, name) for name in names)
        + "</tr>"
        for label, c in shown.items()
    ]
    head = "".join(f"<th>{escape(name)}</th>" for name in names)
    foot = "".join(f"<td>{figure(overall[name], spreads[name])}</td>" for name in names)
    overall_title = "all but noise" if facts["noise"] else "all"
    return (
        f'<table class="profiles"><thead><tr><th>cluster</th>{head}</tr></thead>'
        f"<tbody>{''.join(rows)}<tr><th>{overall_title}</th>{foot}</tr></tbody></table>"
    )


def _model_charts(fitted: Fitted) -> Iterator[tuple[str, str]]:
    model, choice = fitted.model, fitted.choice
    if choice is not None:
        for name in dict.fromkeys(n for n in ("inertia", choice.criterion) if n in choice.table):
            title = "Scree plot" if name == "inertia" else f"{TITLES[name]}, which chose k"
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
    if hasattr(model, "n_clusters_") and len(getattr(model, "linkage_matrix_", ())):
        yield "The top of the tree", _dendrogram(model.linkage_matrix_, model.labels_)


def _dendrogram(tree: np.ndarray, labels: np.ndarray) -> str:
    if len(tree) + 1 == len(labels):
        rows, clusters = np.ones(len(labels), np.intp), labels
    else:  # A divisive tree ends at its clusters.
        rows, clusters = np.bincount(labels), np.arange(len(tree) + 1)
    top, _, sizes = truncate(tree, _BRANCHES, rows)
    # A branch is of one cluster if its leaves' labels have no variance.
    leaves, sums, squares = (
        truncate(tree, _BRANCHES, clusters.astype(float) ** p)[2] for p in range(3)
    )
    owners = sums // leaves
    return charts.dendrogram(top, sizes, np.where(owners**2 * leaves == squares, owners, -1))
