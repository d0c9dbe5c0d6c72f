"""Charts as inline SVG. Their colours and fonts come from the report's style sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from fastcluster_engine.cli.summary_text import figure

_WIDTH = 520
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 14, 12, 42
_PALETTE = (
    *("#3b74c4", "#ee8a2b", "#3a9e5f", "#d64550", "#8b63c7"),
    *("#1fa8b8", "#d46fb0", "#9aa32a", "#9c6b4e", "#e2b928"),
)
_NAME_WIDTH, _NAME_HEIGHT, _NAME_LETTERS = 11, 14, 12
"""Of one character of a cluster's name among the points, and the most of them."""
_GREY = "#9aa3ad"
_LETTER_WIDTH, _MOST_LETTERS, _LEAF_PITCH = 8.5, 20, 16
"""Of the names beside bars and leaves."""
_STRAY_SHARE, _STRAY_HEIGHT = 0.02, 3
"""A branch of up to two rows, or of this share, is a stray if it joins this many times as high as
the larger ones do."""


@dataclass(frozen=True)
class _Axis:
    """A map from values to pixels."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: np.ndarray, start: float, end: float) -> "_Axis":
        low, high = float(np.min(values)), float(np.max(values))
        margin = 0.04 * (high - low) or 0.04 * abs(high) or 1
        return cls(low - margin, high + margin, start, end)

    def __call__(self, values: np.ndarray | float) -> np.ndarray:
        share = (np.asarray(values) - self.low) / (self.high - self.low)
        return np.round(self.start + share * (self.end - self.start), 1)

    def ticks(self, whole: bool = False) -> np.ndarray:
        rough = (self.high - self.low) / 6
        steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
        step = max(steps[steps >= rough][0], whole)
        return step * np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) + 0.0


def colour(cluster: int) -> str:
    """Ten that are easy to tell apart, then hues a golden angle from each other."""
    if cluster < len(_PALETTE):
        return _GREY if cluster < 0 else _PALETTE[cluster]
    return f"hsl({cluster * 137.5 % 360:.0f} 55% {42 + cluster % 3 * 9}%)"


def scatter(
    points: np.ndarray, labels: np.ndarray, names: dict[int, str], titles: Sequence[str]
) -> str:
    """Points in the colours of their clusters, under those `names` that have room."""
    height = 400
    x, y = _axes(points[:, 0], points[:, 1], height)
    marks, size = _frame(x, y, titles), 4 if len(points) > 500 else 7
    across, down = x(points[:, 0]), y(points[:, 1])
    for cluster in np.unique(labels):
        own = labels == cluster
        dots = "".join(f"M{a} {b}h0" for a, b in zip(across[own], down[own], strict=True))
        marks.append(
            f'<path class="dots" stroke="{colour(cluster)}" stroke-width="{size}" d="{dots}"/>'
        )
    taken: list[tuple[float, float, float]] = []
    for cluster, name in names.items():
        if len(own := np.column_stack([across, down])[labels == cluster]):
            # On the row nearest the middle, since a ring's middle is empty.
            a, b = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()]
            name = _shortened(name, _NAME_LETTERS)
            half = _NAME_WIDTH * len(name) / 2
            if all(abs(a - c) > half + h or abs(b - d) > _NAME_HEIGHT for c, d, h in taken):
                taken.append((a, b, half))
                marks.append(_text(a, b + 4, name, "name"))
    return _svg(marks, height)


def curve(
    xs: np.ndarray,
    ys: np.ndarray,
    titles: Sequence[str],
    logarithmic: bool = False,
    chosen: float | None = None,
) -> str:
    """A line over whole numbers, with a rule at the `chosen` one."""
    drawn = np.isfinite(ys) & (ys > 0 if logarithmic else True)
    if not drawn.any():
        return ""
    height, xs, ys = 260, xs[drawn], np.log10(ys[drawn]) if logarithmic else ys[drawn]
    x, y = _axes(np.append(xs, [] if chosen is None else chosen), ys, height)
    marks = _frame(x, y, titles, whole=True, logarithmic=logarithmic)
    if chosen is not None:
        marks.append(f'<path class="rule" d="M{x(chosen)} {y.start}V{y.end}"/>')
    places = [f"{a} {b}" for a, b in zip(x(xs), y(ys), strict=True)]
    marks.append(f'<path class="line" d="M{"L".join(places)}"/>')
    if len(places) <= 60:
        marks.append(f'<path class="line points" d="M{"h0M".join(places)}h0"/>')
    return _svg(marks, height)


def bars(clusters: Sequence[int], names: Sequence[str], sizes: Sequence[int]) -> str:
    """A bar for each cluster's size."""
    pitch, marks, left = max(15, min(36, 190 // len(sizes))), [], _room_for(names)
    for row, (cluster, name, size) in enumerate(zip(clusters, names, sizes, strict=True)):
        top, length = _TOP + row * pitch, (_WIDTH - left - _LEFT - _RIGHT) * size / max(sizes)
        marks += [
            _name(left - 8, top + 0.4 * pitch + 4, name),
            f'<rect x="{left}" y="{top}" width="{length:.1f}" height="{0.8 * pitch:.1f}" rx="2" '
            f'fill="{colour(cluster)}"/>',
            _text(left + length + 6, top + 0.4 * pitch + 4, f"{size:,}", "start"),
        ]
    return _svg(marks, 2 * _TOP + pitch * len(sizes))


def dendrogram(
    tree: np.ndarray, names: Sequence[str], sizes: np.ndarray, clusters: np.ndarray
) -> str:
    """A small linkage matrix, on its side.

    Each leaf has a name, a count of rows, and its cluster or -1 if it spans several. Links to far
    strays are dashed, and drawn at the edge.
    """
    from scipy.cluster.hierarchy import leaves_list

    children, heights = tree[:, :2].astype(int), tree[:, 2]
    limit, left = _height_limit(children, heights, sizes), _room_for(names)
    beyond, bottom = heights > limit, _TOP + _LEAF_PITCH * len(names)
    levels = np.where(beyond, 1.15 * heights[~beyond].max(initial=0) or 1, heights)
    x = _Axis.over(np.append(levels, 0), left, _WIDTH - _RIGHT)
    marks = []
    for tick in x.ticks():
        marks.append(f'<path class="grid" d="M{x(tick)} {_TOP}V{bottom}"/>')
        marks.append(_text(float(x(tick)), bottom + 16, _tick(tick, x)))
    down = list(_TOP + _LEAF_PITCH * (np.argsort(leaves_list(tree)) + 0.5))
    marks += [_name(left, place + 4, name) for place, name in zip(down, names, strict=True)]
    across, owners = [x(0)] * len(names), list(clusters)
    for (one, other), level, dashed in zip(children, x(levels), beyond, strict=True):
        middle, kind = (down[one] + down[other]) / 2, "branch cut" if dashed else "branch"
        for child in one, other:
            path = f"M{across[child]} {down[child]:.1f}H{level}V{middle:.1f}"
            marks.append(f'<path class="{kind}" stroke="{colour(owners[child])}" d="{path}"/>')
        down.append(middle)
        across.append(level)
        owners.append(owners[one] if owners[one] == owners[other] else -1)
    outside = f"; dashed links lie outside the frame, up to {figure(heights.max())}"
    marks.append(_text(_WIDTH / 2, bottom + 36, "height" + outside * bool(beyond.any())))
    return _svg(marks, bottom + _BOTTOM)


def _height_limit(children: np.ndarray, heights: np.ndarray, sizes: np.ndarray) -> float:
    """The height above which only strays join."""
    rows = list(sizes)
    for one, other in children:
        rows.append(rows[one] + rows[other])
    few = np.array(rows)[children].min(axis=1) <= max(2, _STRAY_SHARE * rows[-1])
    # Where no two larger branches meet, as in a chain, the lower half of the links sets the scale.
    usual = max(heights[~few].max(initial=0), np.median(heights))
    return _STRAY_HEIGHT * usual or np.inf


def _room_for(names: Sequence[str]) -> float:
    return 12 + _LETTER_WIDTH * min(_MOST_LETTERS, max(map(len, names)))


def _name(x: float, y: float, name: str) -> str:
    """A user's text that ends at `x`. If it is cut short, a tooltip has all of it."""
    text = _text(x, y, short := _shortened(name, _MOST_LETTERS), "end")
    return text if short == name else f"<g><title>{escape(name)}</title>{text}</g>"


def _shortened(name: str, most: int) -> str:
    return name if len(name) <= most else name[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _axes(xs: np.ndarray, ys: np.ndarray, height: int) -> tuple[_Axis, _Axis]:
    return _Axis.over(xs, _LEFT, _WIDTH - _RIGHT), _Axis.over(ys, height - _BOTTOM, _TOP)


def _frame(
    x: _Axis, y: _Axis, titles: Sequence[str], whole: bool = False, logarithmic: bool = False
) -> list[str]:
    marks = []
    for tick in y.ticks(whole=logarithmic):
        marks.append(f'<path class="grid" d="M{_LEFT} {y(tick)}H{_WIDTH - _RIGHT}"/>')
        label = f"{10**tick:g}" if logarithmic else _tick(tick, y)
        marks.append(_text(_LEFT - 6, float(y(tick)) + 4, label, "end"))
    marks += [_text(float(x(t)), y.start + 16, _tick(t, x)) for t in x.ticks(whole)]
    marks.append(_text((x.start + x.end) / 2, y.start + 36, titles[0]))
    turned = f"translate(11 {(y.start + y.end) / 2}) rotate(-90)"
    return [*marks, f'<text transform="{turned}">{escape(titles[1])}</text>']


def _tick(value: float, axis: _Axis) -> str:
    for unit, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if axis.high - axis.low >= 5 * unit and 0 < abs(value) < 1e12:
            return figure(value / unit) + suffix
    return figure(value, axis.high - axis.low)


def _text(x: float, y: float, text: str, kind: str = "middle") -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}">{escape(text)}</text>'


def _svg(marks: list[str], height: int) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img">{"".join(marks)}</svg>'
