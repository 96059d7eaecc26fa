"""What makes two rows near-duplicates. Its float64 arithmetic on the host has the last word."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gpukm.backends.metric import COSINE, EUCLIDEAN, Metric
from gpukm.datasets.parameters import check_amount

DEFAULT_THRESHOLD = 0.95
USUAL_THRESHOLDS = 0.8, 0.9, 0.95, 0.98, 0.99, 0.999
# A sum of d squares or products, and the few steps after it, are off by under d + 8 times this.
ROUNDING = 2.0**-51


@dataclass(frozen=True)
class Threshold:
    """Rows match if their cosine is at least `level`. A row of zeros matches nothing."""

    level: float
    metric: ClassVar[Metric] = COSINE
    name: ClassVar[str] = "threshold"
    measure_name: ClassVar[str] = "similarity"

    @staticmethod
    def measure(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Row by row. Copies give exactly 1, and small integers their rounded true cosine."""
        first, second = in_safe_range(first), in_safe_range(second)
        lengths = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
        cosines = np.zeros(len(first))
        np.divide(np.vecdot(first, second), lengths, out=cosines, where=lengths > 0)
        return cosines.clip(-1, 1)

    @staticmethod
    def remoteness(values: np.ndarray) -> np.ndarray:
        return -values

    def is_met(self, values: np.ndarray) -> np.ndarray:
        return values >= self.level

    def radius(self, d: int) -> float:
        """Rows of length 1 that match are no farther apart than this."""
        return math.sqrt(2 * (1 - self.level + (d + 8) * ROUNDING))

    def stricter(self) -> list["Criterion"]:
        return [Threshold(level) for level in USUAL_THRESHOLDS if level > self.level]


@dataclass(frozen=True)
class Radius:
    """Rows match if their Euclidean distance is at most `level`."""

    level: float
    metric: ClassVar[Metric] = EUCLIDEAN
    name: ClassVar[str] = "radius"
    measure_name: ClassVar[str] = "distance"

    @staticmethod
    def measure(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        gaps = np.subtract(first, second, dtype=np.float64, order="C")
        return np.sqrt(np.vecdot(gaps, gaps))

    @staticmethod
    def remoteness(values: np.ndarray) -> np.ndarray:
        return values

    def is_met(self, values: np.ndarray) -> np.ndarray:
        return values <= self.level

    def radius(self, d: int) -> float:
        return min(self.level * (1 + (d + 8) * ROUNDING), 1e150)

    def stricter(self) -> list["Criterion"]:
        return [Radius(self.level * share) for share in (0.75, 0.5, 0.25) if self.level]


Criterion = Threshold | Radius


def as_criterion(threshold: Any, radius: Any) -> Criterion:
    if radius is None:
        if not isinstance(threshold, Real) or not 0 < float(threshold) <= 1:
            raise ValueError(
                f"threshold is a cosine, so it must be above 0 and at most 1, not {threshold!r}."
            )
        return Threshold(float(threshold))
    if threshold != DEFAULT_THRESHOLD:
        raise ValueError("give a threshold (a cosine) or a radius (a distance), not both.")
    return Radius(check_amount("radius", radius))


def in_safe_range(rows: np.ndarray) -> np.ndarray:
    """A float64 copy. float64 rows are scaled by powers of two, so that no product overflows."""
    if rows.dtype.kind != "f" or rows.itemsize < 8:
        return rows.astype(np.float64, order="C")
    exponents = np.frexp(np.abs(rows).max(axis=1, initial=0))[1]
    return np.ldexp(rows, -exponents[:, None], order="C")
