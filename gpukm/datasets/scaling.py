"""Per-column scaling, learned in one pass."""

import math

import numpy as np

from gpukm.backends.arrays import widen_bfloat16
from gpukm.backends.protocol import LARGEST_VALUE
from gpukm.datasets.checks import bad_row_error
from gpukm.datasets.dataset import Dataset, Scaling

# Quartiles come from every row up to this many values, and from a random sample beyond.
QUANTILE_VALUES = 2**24


def learn_scaling(dataset: Dataset, method: str) -> Scaling:
    """As scikit-learn's StandardScaler, MinMaxScaler and RobustScaler."""
    share = QUANTILE_VALUES / math.prod(dataset.shape) if method == "robust" else 0
    rng, sample = np.random.default_rng(0), []
    count, mean, squares = 0, np.zeros(dataset.d), np.zeros(dataset.d)
    low, high = np.full(dataset.d, np.inf), np.full(dataset.d, -np.inf)
    for _, piece in dataset.pieces():
        values = widen_bfloat16(piece.values).astype(np.float64)
        if not (usable := (np.abs(values) <= LARGEST_VALUE).all(axis=1)).all():
            raise bad_row_error(
                *dataset.locate(count + int(usable.argmin())), values[usable.argmin()]
            )
        own_mean = values.mean(axis=0)
        step, weight = own_mean - mean, len(values) / (count + len(values))
        squares += np.square(values - own_mean).sum(axis=0) + step**2 * count * weight
        count, mean = count + len(values), mean + step * weight
        low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
        sample.append(values[rng.random(len(values)) < share])
    offset, scale = (mean, np.sqrt(squares / count)) if method == "standard" else (low, high - low)
    if method == "robust":
        lower, offset, upper = np.percentile(np.concatenate(sample), [25, 50, 75], axis=0)
        scale = upper - lower
    scale = np.where((scale > 0) & (high > low), scale, 1.0)
    offset[list(dataset.vocabularies)], scale[list(dataset.vocabularies)] = 0, 1  # codes stay codes
    return Scaling(method, offset, scale)
