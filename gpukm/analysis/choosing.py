"""`choose_k`: fits each k once, and measures it."""

import itertools
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np

from gpukm.analysis.choice import KChoice, judged
from gpukm.backends import arrays
from gpukm.backends.metric import EUCLIDEAN, KMEANS_METRICS, metric_named
from gpukm.backends.protocol import Block, Rows
from gpukm.cluster import scores
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.parameters import as_generator, check_count
from gpukm.datasets.placement import LEAST_LIMIT, as_bytes, placed_rows
from gpukm.kmeans.fit import Settings, cluster_sizes, fit, starting_centers, trainable
from gpukm.kmeans.lloyd import Clustering, Lloyd
from gpukm.kmeans.monitor import Monitor
from gpukm.kmeans.sampling import coreset
from gpukm.kmeans.seeding import greedy_trials
from gpukm.kmeans.tuning import TUNING

MOST_KS = 1000
LEAST_MEAN_SIZE = 4  # most measures flatter clusters of one or two rows
SAMPLE_ROWS = 5000
SAMPLE_VALUES = 2**21
SAMPLE_ROWS_PER_CLUSTER = 10
SAMPLE_BYTES_PER_VALUE = 200
FEWEST_SAMPLE_ROWS = 500
FIT_ROWS_PER_CLUSTER = 256
FEWEST_FIT_ROWS = 8192
FIT_EFFORT = 0.3
FINISHING_ITERATIONS = 10
FINISHING_GAIN = 5e-4
# The sample and the noise both get Lloyd until it gains less than this. Were the noise fitted any
# worse than the rows, they would seem to have structure.
TRIAL_ITERATIONS = 100
TRIAL_GAIN = 1e-3
MEASURES = ["silhouette", "calinski_harabasz", "davies_bouldin", "gap", "gap_error", "stability"]


def choose_k(
    X: Any,
    ks: Iterable[int],
    *,
    random_state: Any = None,
    metric: str = "euclidean",
    sample_size: int | None = None,
    n_references: int = 5,
    n_seeds: int = 4,
    verbose: bool = False,
    device: str = "auto",
    memory_limit: int | str | None = None,
) -> KChoice:
    """Fit k-means for each of `ks`, and say which number of clusters the data supports.

    Parameters
    ----------
    X : array-like or Dataset of shape (n_samples, n_features)
        Dense. It is loaded once.
    ks : iterable of int, such as range(2, 21)
    sample_size : int, optional
        Rows for the silhouette, the gap statistic and stability: by default 5,000, or fewer if they
        are long or memory is limited, and at least 10 for each cluster. The other measures use
        every row.
    n_references : int, default=5
        Sets of uniform noise for the gap statistic.
    n_seeds : int, default=4
        Fits whose mean adjusted Rand index is the stability.
    random_state, metric, verbose, device, memory_limit
        As for `KMeans`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal([[0, 0], [20, 0], [9, 18]] * 100)
    >>> choose_k(X, range(2, 7), random_state=0).best_k
    3
    """
    matrix, rng = as_matrix(X), as_generator(random_state)
    if arrays.is_sparse(matrix):
        raise ValueError(
            "choose_k needs dense rows; reduce sparse ones first, as TruncatedSVD does."
        )
    (n, d), wanted = matrix.shape, _checked_ks(ks, matrix.shape[0])
    counts = check_count("n_references", n_references, 2), check_count("n_seeds", n_seeds, 2)
    limit, size = as_bytes(memory_limit), min(SAMPLE_ROWS, SAMPLE_VALUES // d)
    if limit is not None:  # half of it is for the sample, its copies and the noise
        memory_limit = max(limit // 2, LEAST_LIMIT)
        size = min(size, max(memory_limit // (SAMPLE_BYTES_PER_VALUE * d), FEWEST_SAMPLE_ROWS))
    size = max(size, SAMPLE_ROWS_PER_CLUSTER * wanted[-1])
    size = size if sample_size is None else check_count("sample_size", sample_size, wanted[-1] + 1)
    all_ks = np.union1d(1, wanted)
    with (
        placed_rows(
            matrix, None, device, metric_named(metric, KMEANS_METRICS), memory_limit
        ) as rows,
        closing(Monitor(progress=verbose)) as monitor,
    ):
        trials, measured = _Trials(rows, min(size, n), *counts, wanted[-1], rng), []
        for k in all_ks.tolist():
            measured.append(trials.measure(k))
            monitor.show("choosing k", len(measured), len(all_ks))
    inertia, *measures = np.array(measured).T
    drops = np.append(np.nan, -np.diff(inertia) / np.diff(all_ks))
    # A later drop could be nothing by chance, so it counts as at least the mean of all later ones.
    later = (inertia[:-1] - inertia[-1]) / (all_ks[-1] - all_ks[:-1])
    after = np.append(np.maximum(drops[1:], later).clip(1e-12 * inertia[0]), np.nan)
    elbows = np.divide(drops, after, out=np.full(len(drops), np.nan), where=after > 0)
    table = {"k": all_ks, "inertia": inertia, "drop": drops, "elbow": elbows}
    return judged(
        table | dict(zip(MEASURES, measures, strict=True)),
        wanted[0] == 1,
        min(size, n) // LEAST_MEAN_SIZE,
    )


def _checked_ks(ks: Iterable[int], n: int) -> list[int]:
    if not np.iterable(ks):
        raise ValueError(f"ks must list the values to try, such as range(2, 21), not {ks!r}.")
    wanted = sorted({check_count("each of ks", k) for k in itertools.islice(ks, MOST_KS + 1)})
    if len(wanted) > MOST_KS:
        raise ValueError(f"ks has more than {MOST_KS:,} values, which is the limit.")
    if not wanted or not 1 < wanted[-1] < n:
        raise ValueError(f"the largest of ks must be at least 2, and below the {n:,} rows.")
    return wanted


class _Trials:
    """The samples and the noise that every k is measured with."""

    def __init__(
        self,
        rows: Rows,
        size: int,
        references: int,
        seeds: int,
        most: int,
        rng: np.random.Generator,
    ) -> None:
        self.rows, self.rng, self.references, self.seeds = rows, rng, references, seeds
        self.training = trainable(rows)
        self.core = coreset(
            self.training, max(FIT_ROWS_PER_CLUSTER * most, FEWEST_FIT_ROWS), most, rng
        )[0]
        self.sample = np.sort(rng.choice(rows.n, size, replace=False))
        points = rows.take(self.sample)
        self.origin, self.scale = points.mean(axis=0), rows.moments().scale
        points = (points - self.origin) * self.scale
        if not points.any():
            raise ValueError(
                "the rows are all the same, or nearly all, so there is no k to choose."
            )
        noise = rng.random((references * size, min(points.shape)), np.float32) * _box(points)
        self.points = rows.backend.load(points, None, EUCLIDEAN)
        self.copies = rows.backend.load(np.tile(points, (seeds, 1)), None, EUCLIDEAN)
        self.noise = rows.backend.load(noise.astype(np.float32), None, EUCLIDEAN)

    def _fits(self, rows: Block, count: int, k: int) -> Clustering:
        stack = rows.subset(None, None, count)
        seeds = starting_centers(stack, Settings(k), greedy_trials(k), self.rng, Monitor())
        return Lloyd(stack).run(seeds, TRIAL_ITERATIONS, 0, TUNING.relaxation, TRIAL_GAIN)

    def measure(self, k: int) -> list[float]:
        """The inertia, and then `MEASURES`."""
        rows, rng = self.rows, self.rng
        is_whole = self.core.n == rows.n
        found = fit(self.core, Settings(k, effort=1 if is_whole else FIT_EFFORT), rng, Monitor())
        labels = found.labels
        if not is_whole:
            lloyd = Lloyd(self.training, Monitor())
            result = lloyd.run(
                found.centers, FINISHING_ITERATIONS, 0, TUNING.relaxation, FINISHING_GAIN
            )
            labels = rows.backend.to_host(result.labels)
        if not (is_used := cluster_sizes(labels, k) > 0).all():
            labels = (np.cumsum(is_used, dtype=np.int32) - 1)[labels]
        scatter = scores.Scatter.of(rows, labels)
        inertia = rows.metric.inertia(scatter.within)

        repeats = self._fits(self.copies, self.seeds, k)
        pairs = itertools.combinations(
            rows.backend.to_host(repeats.labels).reshape(self.seeds, -1), 2
        )
        stability = float(np.mean([scores.adjusted_rand_index(*pair) for pair in pairs]))
        own = min(
            repeats.errors.min(),
            self.points.label((scatter.means - self.origin) * self.scale)[1][:, 0].sum(),
        )
        expected = np.log(self._fits(self.noise, self.references, k).errors)
        gap = expected.mean() - np.log(max(own, 1e-12 * self.points.moments().scatter))
        gap_error = expected.std() * (1 + 1 / self.references) ** 0.5
        if not labels.any():
            return [inertia, np.nan, np.nan, np.nan, gap, gap_error, np.nan]
        silhouette = scores.sampled_silhouette(rows, labels, self.sample, rng)
        separation = scatter.calinski_harabasz() if inertia else np.inf
        return [
            inertia,
            silhouette,
            separation,
            scatter.davies_bouldin(rows),
            gap,
            gap_error,
            stability,
        ]


def _box(points: np.ndarray) -> np.ndarray:
    """The sides of the smaller box around centred points: along the columns, or principal axes."""
    turned = np.linalg.svd(points, full_matrices=False)
    boxes = [np.ptp(turned.U * turned.S, axis=0), np.ptp(points, axis=0)]
    floor = 1e-6 * boxes[0].max()
    return min(
        boxes[: 1 + (len(boxes[1]) == len(boxes[0]))], key=lambda box: np.log(box + floor).sum()
    )
