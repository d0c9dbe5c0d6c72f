"""A summary in words and small tables, for the terminal and for the report alike."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fastcluster_engine.cli import preparation
from fastcluster_engine.cli.console import printable
from fastcluster_engine.cli.summary import Clusters, Summary, usual
from fastcluster_engine.cli.tables.table import counted
from fastcluster_engine.model_selection.choice import TITLES, headline_of

MOST_ROWS = 20
"""Of clusters or components. --json has them all."""
_MOST_NAMES = 40
_MOST_MARKS = 3
"""The unused columns that describe one cluster."""
_PIPED_WIDTH = 120
_MOST_INDENTED = 10_000
"""Clusters. Python's JSON encoder is several times slower when it indents."""
_SCORES = {
    "silhouette": ("silhouette", "up to 1; outliers and skew flatter it"),
    "calinski_harabasz": (TITLES["calinski_harabasz"], "higher is better"),
    "davies_bouldin": (TITLES["davies_bouldin"], "lower is better"),
    "signal_to_variance": ("signal to variance", "between clusters over within"),
    "inertia": ("inertia", "squared distances to the means"),
}
_AGREEMENT = {
    "nmi": "NMI",
    "ami": "AMI",
    "rand": "Rand",
    "adjusted_rand": "adjusted Rand",
    "pair_f": "pair F1",
}


@dataclass(frozen=True)
class Section:
    """A table of text."""

    title: str
    header: Sequence[str]
    """Empty where the first cell of each row is its heading."""
    align: str
    """For each column, < or >."""
    rows: Sequence[Sequence[str]]


def figure(value: float, spread: float = 0) -> str:
    """Four digits, or more where it takes more to tell apart values of this `spread`."""
    if math.isnan(value):
        return "-"
    if value == 0 or not 1e-4 <= abs(value) < 1e12:
        return f"{value:.4g}"
    size = min(abs(value), 10 * spread) if spread > 0 else abs(value)
    text = f"{value:,.{min(12, max(0, 3 - math.floor(math.log10(size))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def percent(share: float) -> str:
    """To one decimal, but never rounded to none or to all."""
    if 0 < min(share, 1 - share) < 0.0005:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def headline(summary: Summary) -> str:
    what = (
        counted(summary["k"], "cluster")
        if "k" in summary
        else counted(len(summary["components"]), "component")
    )
    noise = f", {percent(summary['noise_share'])} noise" if summary.get("noise") else ""
    return f"{summary['method']}: {what} of {counted(summary['rows_used'], 'row')}{noise}"


def verdict(summary: Summary) -> tuple[str, str]:
    """The verdict as a heading, and the sentences after it."""
    sentences = filter(None, (summary["evidence"], summary["advice"]))
    return f"{summary['verdict'].capitalize()}.", " ".join(sentences)


def sections(summary: Summary) -> dict[str, Section]:
    """The tables, with the result first. A score that the choice of k shows is not repeated."""
    found = {"result": _clusters(summary) if "clusters" in summary else _components(summary)}
    compared = summary["choice"]["table"] if "choice" in summary else ()
    if compared:
        found["choice"] = _choice(summary)
    noise = summary.get("noise", 0)
    without = ", without the noise" if noise else ""
    if scores := [(n, v) for n, v in summary.get("scores", {}).items() if n not in compared]:
        scored = summary.get("scored_rows", clustered := summary["rows_used"] - noise)
        where = f", on a sample of {scored:,} rows" if scored < clustered else ""
        rows = [(_SCORES[n][0], figure(v), _SCORES[n][1]) for n, v in scores]
        found["quality"] = Section(f"Quality{without}{where}", (), "<><", rows)
    if "agreement" in summary:
        agreement = summary["agreement"].items()
        pairs = [(_AGREEMENT.get(n, n.replace("_", " ")), f"{v:.3f}") for n, v in agreement]
        title = f"Agreement with {summary['truth']}{without}, where 1 is perfect"
        found["agreement"] = Section(title, (), "<>", pairs)
    once = {name: value for name, value in summary.items() if name not in compared}
    return found | {"overview": Section("", (), "<<", list(_overview(once)))}


def shown_clusters(summary: Summary) -> dict[int, Summary]:
    """All of the clusters in order, or else the largest, by their labels."""
    clusters, k = summary["clusters"], summary["k"]
    labels = np.arange(k) if k <= MOST_ROWS else (-clusters.sizes).argsort(kind="stable")
    return dict(zip(labels[:MOST_ROWS].tolist(), clusters.facts(labels[:MOST_ROWS]), strict=True))


def print_summary(summary: Summary, file: IO[str], as_json: bool) -> None:
    if as_json:
        indent = 2 if summary.get("k", 0) <= _MOST_INDENTED else None
        print(json.dumps(_plain(summary), indent=indent), file=file)
        return
    console = Console(file=file, width=None if file.isatty() else _PIPED_WIDTH)
    lines = [Text(printable(headline(summary)), "bold")]
    if "verdict" in summary:
        heading, sentences = verdict(summary)
        opening = Text.assemble((heading, "bold"), " ", printable(sentences))
        for line in opening.wrap(console, console.width):
            line.rstrip()
            lines.append(line)
    for section in sections(summary).values():
        lines += [Text(), *[Text(printable(section.title), "bold")] * bool(section.title)]
        table = Table(box=None, show_header=bool(section.header), header_style="dim")
        for column, side in enumerate(section.align):
            name = Text(section.header[column] if section.header else "")
            table.add_column(name, justify="left" if side == "<" else "right", overflow="fold")
        for row in section.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        for segments in console.render_lines(table, pad=False):
            lines.append(line := Text.assemble(*((s.text, s.style or "") for s in segments)))
            line.rstrip()
    console.print(*lines, sep="\n", soft_wrap=True)


def _plain(value: Any) -> Any:
    """`value` as strict JSON can hold it."""
    if isinstance(value, Clusters):
        clusters = value.facts(np.arange(len(value.sizes)))
        return [cluster if cluster["size"] else _plain(cluster) for cluster in clusters]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _some(names: Sequence[str]) -> str:
    if len(names) > 3 and list(names) == list(map(str, range(len(names)))):
        return f"0 to {len(names) - 1}"
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _overview(summary: Summary) -> Iterator[tuple[str, str]]:
    dropped = summary["rows"] - summary["rows_used"]
    details = f", {dropped:,} dropped" * bool(dropped) + ", streamed" * summary["streamed"]
    yield "Data", f"{summary['data']}: {counted(summary['rows'], 'row')}{details}"
    columns, features = summary["columns"], summary["features"]
    yield "Columns used", _some(columns) + f" ({features:,} features)" * (features != len(columns))
    yield "Not used", _some([f"{n} ({why})" for n, why in summary["left_out"].items()]) or "none"
    if steps := preparation.in_words(summary):
        yield "Prepared", ", ".join(steps)
    forms = {
        "fitted_rows": lambda rows: f"on a sample of {rows:,} rows",
        "iterations": lambda count: counted(count, "iteration"),
        "inertia": lambda value: f"inertia {figure(value)}",
        "log_likelihood": lambda value: f"mean log-likelihood {figure(value)}",
        "trimmed": lambda count: f"{counted(count, 'row')} trimmed",
        "backend": lambda name: f"{name} backend",
        "seconds": lambda seconds: f"{seconds:.1f} s",
    }
    yield "Run", ", ".join(form(summary[name]) for name, form in forms.items() if summary.get(name))
    if summary["written"]:
        yield "Wrote", ", ".join(summary["written"])


def _clusters(summary: Summary) -> Section:
    shown, clusters = shown_clusters(summary), summary["clusters"]
    sizes = clusters.sizes
    indicators = {f"{n}={value}" for n, values in summary["categories"].items() for value in values}

    def trait(name: str, mean: float) -> str:
        overall, spread = usual(summary, name)
        if name in indicators:
            return f"{name} {mean:.0%} ({overall:.0%})"
        label = f"column {name}" if name.isdecimal() else name
        side = "high" if mean > overall else "low"
        return f"{side} {label} {figure(mean, spread)} ({figure(overall, spread)})"

    def description(cluster: Summary) -> str:
        if "radius_km" in cluster:
            centre = ", ".join(f"{angle:.4f}" for angle in cluster["means"].values())
            return f"{centre} ({figure(round(cluster['radius_km'], 3))} km)"
        traits = (trait(name, cluster["means"][name]) for name in cluster.get("set_apart_by", ()))
        return ", ".join(traits) or "near the overall means"

    def marks(label: int) -> str:
        found = (column.mark(label, sizes[label]) for column in clusters.unused.values())
        ranked = sorted(filter(None, found), key=lambda mark: mark.overall - mark.share)
        return ", ".join(f"{m.name} {m.share:.0%} ({m.overall:.0%})" for m in ranked[:_MOST_MARKS])

    words = {}
    if "means" in summary or clusters.radii is not None:
        far = ", without far values" if summary.get("without_far_values") else ""
        by_means = f"set apart by its mean (overall mean{far})"
        words[by_means if "means" in summary else "centre (its farthest row)"] = [
            description(cluster) if cluster["size"] else "" for cluster in shown.values()
        ]
    if any(marked := [marks(label) if sizes[label] else "" for label in shown]):
        words["in unused columns (overall share)"] = marked
    entries = [
        (str(cluster["cluster"]), cluster["size"], *texts)
        for cluster, *texts in zip(shown.values(), *words.values(), strict=True)
    ]
    title, header = "Clusters", ["cluster", "rows", "share", *words]
    if others := len(sizes) - len(shown):
        entries.append((f"{others:,} more", sizes.sum() - sizes[list(shown)].sum()))
        title = (
            f"The {len(shown)} largest clusters; the median has "
            f"{counted(int(np.median(sizes)), 'row')}, and the smallest {sizes.min():,}"
        )
    if summary["noise"]:
        entries.append(("noise", summary["noise"], "in no cluster, with the label -1"))
    rows = [
        [name, f"{size:,}", percent(size / summary["rows_used"]), *texts, "", ""][: len(header)]
        for name, size, *texts in entries
    ]
    return Section(title, header, ">>><<"[: len(header)], rows)


def _components(summary: Summary) -> Section:
    components, rows, total = summary["components"], [], 0.0
    loaded = "loadings" in components[0]
    for each in components[:MOST_ROWS]:
        total += each["share"]
        loadings = ", ".join(f"{w:+.2f} {name}" for name, w in each.get("loadings", {}).items())
        shares = f"{each['share']:.1%}", f"{total:.1%}"
        rows.append([each["component"], figure(each["variance"]), *shares, *[loadings] * loaded])
    title = f"Components, with {sum(each['share'] for each in components):.1%} of the variance"
    header = ["component", "variance", "share", "so far", *["largest loadings"] * loaded]
    return Section(title, header, "<>>>" + "<" * loaded, rows)


def _choice(summary: Summary) -> Section:
    choice, table = summary["choice"], summary["choice"]["table"]
    columns = {TITLES[name]: list(map(figure, table[name])) for name in TITLES if name in table}
    if "covariance_type" in table:
        columns["covariance"] = table["covariance_type"].tolist()
    marks = dict.fromkeys(table["k"][table.get("spurious", [])].tolist(), "spurious")
    marks |= dict.fromkeys(choice["runners_up"], "runner-up") | {summary["k"]: "chosen"}
    rows = [
        [str(k), *cells, marks.get(k, "")]
        for k, *cells in zip(table["k"].tolist(), *columns.values(), strict=True)
    ]
    title = headline_of(summary["k"], choice["criterion"], choice["runners_up"])
    return Section(title, ["k", *columns, ""], ">" * (len(columns) + 1) + "<", rows)
