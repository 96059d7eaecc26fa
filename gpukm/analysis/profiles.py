"""`profile_clusters`: what each cluster is like, and what looks wrong with the clustering."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline

from gpukm.analysis import features
from gpukm.analysis.features import Feature
from gpukm.backends.protocol import Rows
from gpukm.datasets.categories import Coded, coded_table, text_columns, without_containers
from gpukm.datasets.dataset import Dataset
from gpukm.datasets.parameters import as_generator, check_count
from gpukm.estimators.centers import CenterEstimator
from gpukm.estimators.kprototypes import KPrototypes
from gpukm.kmeans.sampling import lowest_by_label

SAMPLE_VALUES = 2**22
MARKED = 0.25  # standard deviations
TINY_SHARE = 0.05  # of the mean size
NEAR_IDENTICAL = 0.1  # of the usual distance from a row to its centre
# A feature dominates once its share of the variance is this far along from an even share to all.
DOMINANT = 0.6


class Cluster(NamedTuple):
    """One cluster's profile.

    Attributes
    ----------
    number, size : int
    center : ndarray
        In the original units, with an entry for each of `Profiles.columns`.
    features : list of Feature
        Those that most set it apart from the whole.
    typical_rows, random_rows : ndarray
        Row numbers. The typical ones are its nearest to the centre, nearest first.
    """

    number: int
    size: int
    center: np.ndarray
    features: list[Feature]
    typical_rows: np.ndarray
    random_rows: np.ndarray


class Flag(NamedTuple):
    """A warning: `kind` is "tiny", "near-identical" or "dominant feature"."""

    kind: str
    clusters: list[int]
    message: str


@dataclass(frozen=True, repr=False)
class Profiles:
    """What `profile_clusters` returns. Printing it gives a line for each cluster and flag.

    Attributes
    ----------
    clusters : list of Cluster
    columns : list of str
    flags : list of Flag
    n_rows, n_outliers : int
        Rows labelled -1 belong to no profile.
    """

    clusters: list[Cluster]
    columns: list[str]
    flags: list[Flag]
    n_rows: int
    n_outliers: int

    def __repr__(self) -> str:
        lines = [f"{c.number}: {c.size:,} rows; {headline(c)}" for c in self.clusters]
        lines += [f"-1: {self.n_outliers:,} outliers"] * bool(self.n_outliers)
        return "\n".join([*lines, *(flag.message for flag in self.flags)])


def headline(cluster: Cluster) -> str:
    def phrase(feature: Feature) -> str:
        if feature.category is None:
            return f"{'high' if feature.score > 0 else 'low'} {feature.column}"
        return f"{'often' if feature.score > 0 else 'seldom'} {feature_name(feature)}"

    marked: dict[str, str] = {}
    for feature in cluster.features:
        if abs(feature.score) >= MARKED:
            marked.setdefault(feature.column, phrase(feature))
    return ", ".join(list(marked.values())[:3]) or (
        "near the average" if cluster.size else "no rows"
    )


def feature_name(feature: Feature) -> str:
    if feature.category is None:
        return feature.column
    return f"{feature.column} = {feature.category or '(missing)'}"


class Study(NamedTuple):
    """A model, and rows that it has labelled."""

    model: CenterEstimator
    rows: Rows
    places: np.ndarray  # each row's centre, or k for an outlier
    distances: np.ndarray
    coordinates: list[str]  # what each of the rows' columns stands for
    columns: list[str]
    table: Coded | None  # the original columns, where the rows' own are not those
    given: Any  # what the model was given


@contextmanager
def studied(model: Any, X: Any) -> Iterator[Study]:
    given, table, coordinates = X, None, None
    steps: list[Any] = []
    while isinstance(model, Pipeline):
        *earlier, model = (step for _, step in model.steps if step not in (None, "passthrough"))
        steps += earlier
    if steps:
        X = make_pipeline(*steps).transform(given)
        if all(hasattr(step, "get_feature_names_out") for step in steps):
            with suppress(AttributeError):  # a step inside one of them gives no names
                coordinates = list(make_pipeline(*steps).get_feature_names_out())
        if hasattr(given, "columns") and hasattr(given, "iloc"):
            given = without_containers(given)
            table = coded_table(given, text_columns(given)) if given.size else None
        elif isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "biuf":
            table = coded_table(given, [])
    if not isinstance(model, CenterEstimator):
        raise TypeError(f"model must be a gpukm model with centres, not {type(model).__name__}.")
    with model._query(X) as (rows, predictor):
        coordinates = coordinates or _names(X, model.n_features_in_, model._model().column_names)
        columns = coordinates if table is None else _names(given, table.values.shape[1], None)
        if isinstance(model, KPrototypes):
            table = table or model._coded_rows(X)
            numeric = [name for i, name in enumerate(coordinates) if i not in model.categories_]
            spans = np.diff(model._mixed.edges)
            coordinates = (
                numeric + np.repeat([coordinates[i] for i in model.categories_], spans).tolist()
            )
        places, distances = predictor.nearest(rows)
        places[predictor.is_outlier(places, distances)] = len(predictor.centers)
        yield Study(model, rows, places, distances, coordinates, columns, table, X)


def _names(X: Any, count: int, fitted: list[str] | None) -> list[str]:
    own = X.column_names if isinstance(X, Dataset) else getattr(X, "columns", None)
    return list(map(str, own)) if own is not None else fitted or [f"x{i}" for i in range(count)]


def profile_clusters(
    model: Any, X: Any, *, n_features: int = 5, n_rows: int = 5, random_state: Any = 0
) -> Profiles:
    """Label the rows of `X` as `predict` does, and describe each cluster.

    Parameters
    ----------
    model : a fitted gpukm model with centres, or a scikit-learn Pipeline that ends with one
        With a pipeline, clusters are described in the columns of `X` as they are before it.
    X : whatever `model.predict` takes
    n_features, n_rows : int, default=5
        How many features, and how many typical and random rows, each profile has.
    random_state : int, Generator, RandomState or None, default=0

    Examples
    --------
    >>> from gpukm import KMeans
    >>> profile_clusters(KMeans.from_centers([[0], [9]]), [[0], [1], [8], [9]])
    0: 2 rows; low x0
    1: 2 rows; high x0
    """
    counts = check_count("n_features", n_features), check_count("n_rows", n_rows)
    with studied(model, X) as study:
        return profiles_of(study, *counts, as_generator(random_state))


def profiles_of(study: Study, n_features: int, n_rows: int, rng: np.random.Generator) -> Profiles:
    rows, places, saved = study.rows, study.places, study.model._model()
    k, ids, centers = len(saved.centers), study.model.cluster_ids_, saved.centers
    if not len(inliers := np.flatnonzero(places < k)):
        raise ValueError("every row is an outlier to this model, so there is nothing to describe.")
    sample = rows.take(np.sort(rng.permutation(inliers)[: max(2, SAMPLE_VALUES // rows.d)]))
    if study.table is None:
        found = features.of_rows(rows, places, k, sample, study.columns, saved.scaling)
        centers = centers * saved.scaling.scale + saved.scaling.offset if saved.scaling else centers
    else:
        found, centers = features.of_table(study.table, places, k, study.columns)
    sizes = np.bincount(places, minlength=k + 1)

    def lowest(keys: np.ndarray) -> list[np.ndarray]:
        chosen = lowest_by_label(places, keys, np.full(k + 1, n_rows))
        return np.split(chosen, np.minimum(sizes, n_rows).cumsum())

    typical, drawn = lowest(study.distances), lowest(rng.random(rows.n))
    clusters = [
        Cluster(
            int(ids[c]),
            int(sizes[c]),
            centers[c],
            found.distinctive(c, n_features),
            typical[c],
            drawn[c],
        )
        for c in range(k)
    ]
    flags = [*_tiny(ids, sizes[:k]), *_near_identical(study), *_dominant(study, sample)]
    return Profiles(clusters, study.columns, flags, rows.n, int(sizes[k]))


def _some(items: list[Any]) -> str:
    return ", ".join(map(str, items[:10])) + f" and {len(items) - 10:,} more" * (len(items) > 10)


def _tiny(ids: np.ndarray, sizes: np.ndarray) -> Iterator[Flag]:
    limit = max(2, int(np.ceil(TINY_SHARE * sizes.mean())))
    if tiny := ids[sizes < limit].tolist():
        message = f"Tiny clusters, of under {limit:,} rows, which may be outliers: {_some(tiny)}."
        yield Flag("tiny", tiny, message)


def _near_identical(study: Study) -> Iterator[Flag]:
    centers, ids, rows = study.model._predictor().centers, study.model.cluster_ids_, study.rows
    if (k := len(centers)) < 2:
        return
    squared, nearest = rows.backend.load(centers, None, rows.metric).top_k(centers, 2)
    others = np.where(nearest[:, 1] == np.arange(k), nearest[:, 0], nearest[:, 1])
    totals, sizes = (np.bincount(study.places, own, k + 1) for own in (study.distances, None))
    usual = (totals[:k] + totals[others]) / np.maximum(sizes[:k] + sizes[others], 1)
    limit = NEAR_IDENTICAL ** (2 if rows.metric.is_unit else 1)
    close = np.flatnonzero(rows.metric.distances(squared[:, 1]) <= limit * usual)
    if pairs := sorted({tuple(sorted(ids[[c, others[c]]].tolist())) for c in close}):
        named = _some([f"{first} with {second}" for first, second in pairs])
        message = f"Near-identical centres, so k may be too large: {named}."
        yield Flag("near-identical", np.unique(pairs).tolist(), message)


def _dominant(study: Study, sample: np.ndarray) -> Iterator[Flag]:
    names, groups = np.unique(study.coordinates, return_inverse=True)
    terms = np.abs(sample - sample.mean(axis=0)) ** study.rows.metric.power
    totals, even = np.bincount(groups, terms.mean(axis=0)), 1 / len(names)
    if len(names) > 1 and totals.max() > totals.sum() * (even + DOMINANT * (1 - even)):
        message = (
            f"{names[totals.argmax()]} makes up {totals.max() / totals.sum():.0%} of the "
            "distances, so the other columns hardly count. Scaling the columns would change that."
        )
        yield Flag("dominant feature", [], message)
