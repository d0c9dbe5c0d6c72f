"""A race as a picture."""

from pathlib import Path

from benchmarks.timing import Row


def draw(rows: list[Row], title: str, path: Path) -> None:
    """A bar for each job: how many times faster we are than its fastest peer."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 0.9 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([row.job for row in rows], [row.ratio for row in rows], 0.65, color="#2a6fb0")
    notes = []
    for row in rows:
        peer = min(row.peers, key=row.peers.__getitem__)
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
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
