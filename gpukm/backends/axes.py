"""Approximate principal axes on the host, a block at a time, so that only those used are paid for.

Each block is a subspace iteration (Halko, Martinsson and Tropp, 2011) in what the earlier blocks
leave out. The last few axes before a cut matter little, so they need not converge.
"""

from collections.abc import Iterator

import numpy as np

# Widths are multiples of this, less the two columns that scoring adds.
WIDTH_STEP = 16
MOST_BLOCKS = 16
# Keeps a block at full rank where the rows have run out of directions.
SHIFT = 2.0**-20


def principal_axes(rows: np.ndarray, power_steps: int = 1) -> Iterator[np.ndarray]:
    """Ever more orthonormal float32 axes about the origin, as columns. `rows` are in any order."""
    (n, d), rng = rows.shape, np.random.default_rng(0)
    rows = (rows / max(float(rows.max()), -float(rows.min()), 1e-30)).astype(np.float32, copy=False)
    gram = rows.T @ rows if n * power_steps > 2 * d else None
    shift, most = SHIFT * max(float(np.vdot(rows, rows)), 1) / d, min(n, d)
    step = WIDTH_STEP * -(-most // (WIDTH_STEP * MOST_BLOCKS))
    axes, found = np.empty((d, most), np.float32, "F"), 0
    for width in range(step - 2, most - 2, step):
        earlier = axes[:, :found]
        block = rows[rng.integers(n, size=width - found)].T
        block += np.float32(SHIFT**0.5) * rng.standard_normal(block.shape, np.float32)
        for _ in range(power_steps):
            block -= earlier @ (earlier.T @ block)
            block = (rows.T @ (rows @ block) if gram is None else gram @ block) + shift * block
            block = np.linalg.qr(block - earlier @ (earlier.T @ block)).Q
        block -= earlier @ (earlier.T @ block)  # once is not enough after heavy cancellation
        axes[:, found:width], found = block / np.linalg.norm(block, axis=0), width
        yield axes[:, :width]
