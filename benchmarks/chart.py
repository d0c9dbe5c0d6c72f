"""Races as pictures."""

import statistics
from pathlib import Path
from typing import Any

from benchmarks.timing import Row

_BLUE, _PALE = "#2a6fb0", "#c9ddf0"


def draw(rows: list[Row], title: str, path: Path) -> None:
    """A bar for each job: how many times faster we are than its fastest peer."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 0.9 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row.job for row in rows], [row.ratio for row in rows], 0.65, color=_BLUE)
    notes = []
    for row in rows:
        peer = row.fastest
        notes.append(
            f"{row.ratio:.1f}x   {row.ours:.2g} s against {peer}'s {row.peers[peer]:.2g} s"
        )
    axes.bar_label(bars, notes, padding=5, fontsize=8.5)
    axes.axvline(1, color="#444", linewidth=0.8, linestyle=":")
    axes.set_xlim(0, 1.75 * max(row.ratio for row in rows))
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xlabel("times faster than the fastest peer", fontsize=9)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    _save(figure, path)


def draw_lead(ratios: dict[str, list[float]], hardware: str, path: Path) -> None:
    """A dot for each job of each method, and a bar to their geometric mean."""
    from matplotlib.figure import Figure

    means = {method: statistics.geometric_mean(found) for method, found in ratios.items()}
    methods = sorted(means, key=means.__getitem__)
    figure = Figure(figsize=(7.5, 1.2 + 0.25 * len(methods)), layout="constrained")
    axes = figure.subplots()
    axes.barh(methods, [means[method] - 1 for method in methods], 0.7, left=1, color=_PALE)
    for place, method in enumerate(methods):
        axes.plot(ratios[method], [place] * len(ratios[method]), "o", color=_BLUE, markersize=4.5)
        beside = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        axes.text(1.07, place, times(means[method]), fontweight="bold", **beside)
    every = [1, *(ratio for found in ratios.values() for ratio in found)]
    ticks = [0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set(xlim=(0.8 * min(every), 1.2 * max(every)), ylim=(-0.6, len(methods) - 0.4))
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.axvline(1, color="#444", linewidth=1)
    axes.spines[:].set_visible(False)
    axes.set_title("Times faster than the fastest other library", loc="left", fontweight="bold")
    axes.set_xlabel(f"A dot is one job, and a bar their geometric mean.\n{hardware}", fontsize=9)
    _save(figure, path)


def times(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 9.95 else f"{ratio:.1f}x"


def _save(figure: Any, path: Path) -> None:
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
