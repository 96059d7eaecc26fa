"""The KMedians estimator."""

from typing import Any, Self

from gpukm.cluster.alternation import fit_by_rule
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.parameters import as_generator, check_count
from gpukm.estimators.centers import CenterEstimator

LEAST_GAIN = 1e-4


class KMedians(CenterEstimator):
    """Clusters by Manhattan distance, with medians for centres, which outliers barely move.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "k-means++", "random", array or callable, default="k-means++"
        "k-means++" draws rows by their Manhattan distance. With many rows, named starts compete on
        a sample, and the best goes on until an iteration gains under 0.01%.
    n_init : int or "auto", default="auto"
        Runs to make; the lowest cost wins. "auto" is 3, or 1 for an array.
    max_iter : int, default=300
    random_state, device
        As for `KMeans`.

    Attributes
    ----------
    inertia_ : float
        The weighted sum of each row's Manhattan distance to its centre. The other attributes are
        those of `KMeans`.

    Examples
    --------
    >>> KMedians(1).fit([[1], [2], [1000]]).cluster_centers_.tolist()
    [[2.0]]
    """

    metric = "manhattan"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        random_state: Any = None,
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the dense rows of `X`, of shape (n_samples, n_features)."""
        k, max_iter = (
            check_count("n_clusters", self.n_clusters),
            check_count("max_iter", self.max_iter),
        )
        rng, matrix = as_generator(self.random_state), as_matrix(X)
        starts = self._starts(matrix, rng, {"k-means++": 3, "random": 3})
        with self._resident(matrix, sample_weight, self.metric) as rows:
            result = fit_by_rule(rows, k, *starts, max_iter, type(rows).medians, LEAST_GAIN, rng)
        self._check_columns(X, matrix, reset=True)
        self._store(result, rows)
        return self
