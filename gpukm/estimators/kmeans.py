"""The KMeans estimator."""

from typing import Any, Self

from gpukm.algorithms.fit import Settings, fit
from gpukm.algorithms.monitor import Monitor
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.resident import resident_rows
from gpukm.estimators.base import CenterEstimator
from gpukm.estimators.parameters import as_generator, check_amount, check_choice, check_count


class KMeans(CenterEstimator):
    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        k = check_count("n_clusters", self.n_clusters)
        rng, matrix = as_generator(self.random_state), as_matrix(X)
        settings = Settings(
            k,
            *self._starts(matrix, rng, random_starts=10),
            max_iter=check_count("max_iter", self.max_iter),
            tol=check_amount("tol", self.tol),
            algorithm=check_choice("algorithm", self.algorithm, ("auto", "lloyd", "elkan")),
        )
        monitor = Monitor(self.metric, progress=bool(self.verbose))
        with resident_rows(matrix, sample_weight, self.device, self.metric) as rows:
            result = fit(rows, settings, rng, monitor)
        self._check_columns(X, matrix, reset=True)
        self._store(result, rows)
        return self
