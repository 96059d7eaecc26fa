"""Each row's lowest two scores, whether they lie row by row or centre by centre."""

import numpy as np

# Up to this many, NumPy is faster with one long line per centre.
FEW_CENTERS = 128
# From this many rows, that holds for twice as many centres if the rows are short.
MANY_ROWS = 2000
# Many such lines are scanned in bundles of this many centres.
BUNDLE = 8

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # label, best score, second score


def two_lowest(scores: np.ndarray, n: int | None = None, needs_second: bool = True) -> Found:
    """For the first n rows: the lowest score's column (any one, in a tie), it, and the next.

    The lowest in `scores` may be overwritten. Unless it `needs_second`, the lowest comes twice.
    """
    count, k = scores.shape
    if (
        k >= FEW_CENTERS
        and k % BUNDLE == 0
        and count >= MANY_ROWS
        and not scores.flags.c_contiguous
    ):
        return _by_bundle(scores, n, needs_second)
    labels, best = _lowest(scores)
    if not needs_second:
        return labels[:n], best[:n], best[:n]
    scores.ravel("K")[_cells(scores, labels)] = np.inf
    is_short = scores.flags.c_contiguous and k < 2048  # argmin has less overhead than min
    return labels[:n], best[:n], (_lowest(scores)[1] if is_short else scores.min(axis=1))[:n]


def _by_bundle(scores: np.ndarray, n: int | None, needs_second: bool) -> Found:
    """One pass finds each bundle's lowest. The second is one of those, or in the first's bundle."""
    (count, k), bundles = scores.shape, scores.T.reshape(BUNDLE, -1)
    bundle, best, second = two_lowest(bundles.min(axis=0).reshape(-1, count).T, n, needs_second)
    members = bundles.take(bundle * count + np.arange(len(bundle)), axis=1).T
    member, _, other = two_lowest(members, n, needs_second)
    return member * (k // BUNDLE) + bundle, best, np.minimum(second, other)


def joined(parts: list[Found]) -> Found:
    if len(parts) == 1:
        return parts[0]
    labels, best, second = (np.concatenate(part) for part in zip(*parts, strict=True))
    return labels, best, second


def _lowest(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    k = scores.shape[1]
    if scores.flags.c_contiguous or k > 256:
        labels = scores.argmin(axis=1)
        return labels, scores.ravel("K").take(_cells(scores, labels))
    lines = scores.T
    best = lines.min(axis=0)
    marks = np.equal(lines, best).view(np.uint8)
    marks *= np.arange(k, dtype=np.uint8)[:, None]
    return marks.max(axis=0).astype(np.intp), best


def _cells(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where each row's label is in memory, since one index is faster than two."""
    count, k = scores.shape
    if scores.flags.c_contiguous:
        return labels + np.arange(0, count * k, k)
    assert scores.flags.f_contiguous
    return labels * count + np.arange(count)
