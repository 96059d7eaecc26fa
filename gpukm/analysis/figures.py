"""The report's figures, as SVG. Only numbers go into them."""

from collections.abc import Iterable

import numpy as np

WIDTH = 520
HEIGHT = 340
MARGIN = 40
# With more clusters than this, a figure shows how they are spread, and not each by name.
NAMED = 30
COLORS = [
    "#3b6fb6", "#e08a1e", "#2f9e6e", "#cf4a4a", "#8a63c4", "#8d6a4f", "#d56fb0", "#6b7785",
    "#9ba316", "#1fa5b8", "#1f3f78", "#8f2d56",
]  # fmt: skip


def color(cluster: int) -> str:
    return COLORS[cluster % len(COLORS)]


def _svg(title: str, parts: Iterable[str], width: int = WIDTH, height: int = HEIGHT) -> str:
    body = "".join(parts)
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{title}">{body}</svg>'


def _text(x: float, y: float, text: object, anchor: str = "middle", kind: str = "axis") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" class="{kind}">{text}</text>'


def _polygon(xs: Iterable[float], ys: Iterable[float], fill: str) -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    return f'<polygon points="{points}" fill="{fill}"/>'


class _Chart:
    """Values upwards, against a share of the width."""

    def __init__(self, low: float, high: float, form: str) -> None:
        step = 10.0 ** np.floor(np.log10(high - low) - 0.3)
        step *= next(by for by in (1, 2, 5, 10) if (high - low) / (step * by) <= 6)
        step = max(step, 1) if form == ",.0f" else step
        ticks = step * np.arange(np.floor(low / step), np.ceil(high / step) + 1)
        self.low, self.high = ticks[0], ticks[-1]
        self.parts = [
            f'<path d="M{self.x(0)} {self.y(tick):.1f}H{WIDTH}" class="grid"/>'
            + _text(self.x(0) - 5, self.y(tick) + 4, format(tick + 0, form), "end")
            for tick in ticks
        ]

    def x(self, share: float) -> float:
        return 1.6 * MARGIN + share * (WIDTH - 1.6 * MARGIN)

    def y(self, value: float) -> float:
        return (
            HEIGHT - MARGIN - (value - self.low) / (self.high - self.low) * (HEIGHT - 1.3 * MARGIN)
        )

    def area(self, start: float, stop: float, values: np.ndarray, fill: str) -> None:
        """Steps for sorted values, thinned to what can be seen."""
        count = min(len(values), int((stop - start) * WIDTH) + 2)
        shown = values[np.linspace(0, len(values) - 1, count).round().astype(int)]
        xs, ys = np.linspace(start, stop, count + 1).repeat(2), [0, *shown.repeat(2), 0]
        self.parts.append(_polygon(map(self.x, xs), map(self.y, ys), fill))

    def clusters(self, ids: np.ndarray, values: list[np.ndarray]) -> None:
        for index, (cluster, own) in enumerate(zip(ids.tolist(), values, strict=True)):
            start, width = index / len(ids), 1 / len(ids)
            self.area(start + 0.1 * width, start + 0.9 * width, own, color(cluster))
            self.parts.append(_text(self.x(start + width / 2), HEIGHT - MARGIN + 15, cluster))

    def finished(self, title: str, caption: str) -> str:
        return _svg(title, [*self.parts, _text(self.x(0.5), HEIGHT - 6, caption)])


def sizes(ids: np.ndarray, counts: np.ndarray) -> str:
    chart, order = _Chart(0, max(counts.max(), 1), ",.0f"), np.argsort(-counts, stable=True)
    if len(ids) <= NAMED:
        chart.clusters(ids[order], list(counts[order, None]))
    else:
        chart.area(0, 1, counts[order], COLORS[0])
    return chart.finished("Rows in each cluster", f"{len(ids):,} clusters, largest first")


def silhouettes(ids: np.ndarray, values: list[np.ndarray]) -> str:
    """`values` has the silhouettes of each cluster's sampled rows."""
    means = np.array([own.mean() for own in values])
    order, is_named = np.argsort(-means, stable=True), len(ids) <= NAMED
    shown = np.concatenate(values) if is_named else means
    chart = _Chart(min(shown.min(), 0), max(shown.max(), 0.1), ".2f")
    if is_named:
        chart.clusters(ids[order], [np.sort(values[index])[::-1] for index in order])
        return chart.finished("Silhouettes", "each cluster's rows, best first")
    chart.area(0, 1, means[order], COLORS[0])
    return chart.finished("Silhouettes", f"the means of {len(ids):,} clusters, best first")


def projection(
    points: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    ids: np.ndarray,
    counts: np.ndarray,
) -> str:
    """Rows and centres in two dimensions. A label of -1 is an outlier."""
    size = np.array([2 * WIDTH, 1.5 * HEIGHT])
    largest = np.argsort(-counts, stable=True)[:NAMED]
    # A few far-off rows are drawn at the edge, or they would squeeze the rest into a dot.
    low, high = np.quantile(points, [0.002, 0.998], axis=0)
    low, high = (
        np.minimum(low, centers[largest].min(axis=0)),
        np.maximum(high, centers[largest].max(axis=0)),
    )
    zoom = ((size - 40) / np.maximum(high - low, 1e-300)).min() if (high > low).any() else 0

    def placed(own: np.ndarray) -> np.ndarray:
        return ((own - (low + high) / 2) * zoom + size / 2).clip(8, size - 8)

    def dots(own: np.ndarray, stroke: str, kind: str) -> str:
        moves = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in placed(own).tolist())
        return f'<path d="{moves}" stroke="{stroke}" class="{kind}"/>'

    named = ids[largest]
    parts = [dots(points[~np.isin(labels, named)], "#a9b0b8", "dots")]
    parts += [dots(points[labels == cluster], color(cluster), "dots") for cluster in named.tolist()]
    taken = np.empty((0, 2))
    for cluster, point in zip(named.tolist(), placed(centers[largest]), strict=True):
        if not (np.abs(taken - point) < (9 * len(str(cluster)) + 6, 16)).all(axis=1).any():
            parts.append(_text(point[0], point[1] + 5, cluster, kind="name"))
            taken = np.vstack([taken, point])
    return _svg("The clusters in two dimensions", parts, *size.astype(int))
