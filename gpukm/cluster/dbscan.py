"""DBSCAN (Ester et al., 1996): by a grid for few columns, and by a sweep over pairs for more."""

import warnings

import numpy as np

from gpukm.backends.protocol import Block
from gpukm.cluster.grid import CHORD_ERROR, MOST_COLUMNS, Space, Sphere
from gpukm.cluster.grid_dbscan import grid_dbscan
from gpukm.cluster.sweep_dbscan import sweep_dbscan

SMALLEST_ANGLE = 50 * CHORD_ERROR


def _columns(rows: Block) -> np.ndarray:
    return np.ascontiguousarray(rows.take(np.arange(rows.n)).T)


def dbscan(rows: Block, eps: float, min_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels as scikit-learn numbers them, and whether each row is core."""
    if rows.d > MOST_COLUMNS or len(rows.zero_norm()):
        return sweep_dbscan(rows, eps, min_samples)
    space = Space(_columns(rows), rows.metric.squared(eps), rows.metric.power)
    return grid_dbscan(space, rows.weights, min_samples)


def haversine_dbscan(rows: Block, eps: float, min_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """As `dbscan`, for rows of latitude and longitude. Those and `eps` are in radians."""
    if rows.d != 2:
        raise ValueError(
            f"metric='haversine' needs 2 columns, latitude and longitude, but X has {rows.d}."
        )
    if eps < SMALLEST_ANGLE:
        raise ValueError(f"eps must be at least {SMALLEST_ANGLE:.0e} for metric='haversine'.")
    angles = _columns(rows)
    if (widest := np.abs(angles[0]).max()) > np.pi / 2 + 1e-6:
        warnings.warn(
            f"metric='haversine' takes latitude and then longitude, in radians, but a latitude is "
            f"{widest:.4g} from the equator. For degrees, pass np.radians(X).",
            stacklevel=3,
        )
    return grid_dbscan(Sphere(angles, eps), rows.weights, min_samples)
