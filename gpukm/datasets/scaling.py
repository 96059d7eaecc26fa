"""Learns how to fill, transform and scale each column, in bounded memory."""

import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

from gpukm.backends.arrays import widen_bfloat16
from gpukm.backends.protocol import LARGEST_VALUE
from gpukm.datasets.checks import bad_row_error
from gpukm.datasets.dataset import Dataset, Scaling

# Quantiles come from every row up to this many values and rows, and from a random sample beyond.
QUANTILE_VALUES = 2**24
QUANTILE_ROWS = 2**21


def learn_scaling(
    dataset: Dataset, method: str | None, logged: Sequence[int] = (), fill: bool = False
) -> Scaling:
    """As scikit-learn's StandardScaler, MinMaxScaler and RobustScaler.

    Before that, `fill` puts each column's median in its gaps, and the `logged` columns get their
    logarithms.
    """
    d, n = dataset.d, len(dataset)  # the count makes the raw copy that later passes read
    if not n:
        raise ValueError(f"there are no rows to use in {dataset.shards[0].name}.")
    is_logged = np.isin(np.arange(d), logged) if len(logged) else None
    scaling = Scaling(method or "none", np.zeros(d), np.ones(d), None, is_logged)
    if fill:
        (medians,) = _quantiles(dataset, [0.5])
        if len(empty := np.flatnonzero(np.isnan(medians))):
            name = dataset.column_names[empty[0]] if dataset.column_names else int(empty[0])
            raise ValueError(f"column {name!r} has no values, so no median to fill its gaps with.")
        scaling = scaling._replace(fill=medians)
    if method is None:
        return scaling
    prepared = dataset.scaled(scaling) if fill or len(logged) else dataset
    mean, deviation, low, high = _moments(prepared)
    offset, scale = (mean, deviation) if method == "standard" else (low, high - low)
    if method == "robust":
        lower, offset, upper = _quantiles(prepared, [0.25, 0.5, 0.75])
        scale = upper - lower
    scale = np.where((scale > 0) & (high > low), scale, 1.0)
    offset[list(dataset.vocabularies)], scale[list(dataset.vocabularies)] = 0, 1  # codes stay codes
    return scaling._replace(offset=offset, scale=scale)


def _wide_blocks(dataset: Dataset) -> Iterator[np.ndarray]:
    return (widen_bfloat16(block).astype(np.float64, copy=False) for block in dataset.blocks())


def _moments(dataset: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean, standard deviation, least and greatest value, by Chan's update."""
    count, mean, squares = 0, np.zeros(dataset.d), np.zeros(dataset.d)
    low, high = np.full(dataset.d, np.inf), np.full(dataset.d, -np.inf)
    for values in _wide_blocks(dataset):
        # NumPy reduces few long lines far faster than many short ones.
        lines = np.ascontiguousarray(values.T) if dataset.d < 32 else values.T
        low, high = np.minimum(low, lines.min(axis=1)), np.maximum(high, lines.max(axis=1))
        if not (np.maximum(high, -low) <= LARGEST_VALUE).all():
            row = int((np.abs(values) <= LARGEST_VALUE).all(axis=1).argmin())
            raise bad_row_error(*dataset.locate(count + row), values[row])
        own_mean = lines.mean(axis=1)
        step, weight = own_mean - mean, len(values) / (count + len(values))
        centred = lines - own_mean[:, None]
        squares += np.einsum("ij,ij->i", centred, centred) + step**2 * count * weight
        count, mean = count + len(values), mean + step * weight
    return mean, np.sqrt(squares / count), low, high


def _quantiles(dataset: Dataset, levels: list[float]) -> np.ndarray:
    """Shape (levels, d). The sample waits on disk, and comes back a few columns at a time."""
    n, d = dataset.shape
    share = min(QUANTILE_VALUES / (n * d), QUANTILE_ROWS / n)
    rng, counts, found = np.random.default_rng(0), [], np.full((len(levels), d), np.nan)
    with tempfile.TemporaryFile() as spool:
        for values in _wide_blocks(dataset):
            sample = values[rng.random(len(values)) < share]
            spool.write(sample.T.tobytes())
            counts.append(len(sample))
        edges = np.cumsum([0, *counts]).tolist()
        step = max(1, QUANTILE_ROWS // max(edges[-1], 1))
        for first in range(0, d, step):
            lines = np.empty((min(step, d - first), edges[-1]))
            for start, count in zip(edges, counts, strict=False):
                spool.seek(8 * (start * d + first * count))
                part = np.frombuffer(spool.read(8 * len(lines) * count))
                lines[:, start : start + count] = part.reshape(len(lines), count)
            for column, line in enumerate(lines, first):
                if len(present := line[np.isfinite(line)]):
                    found[:, column] = np.quantile(present, levels, overwrite_input=True)
    return found
