"""`profile_clusters`: what each cluster is like, and what looks wrong with the clustering."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukm.analysis import features
from gpukm.analysis.features import Feature
from gpukm.analysis.study import Study, study_of
from gpukm.analysis.tally import Tally
from gpukm.datasets.parameters import as_generator, check_count
from gpukm.io.labelling import on_device

SAMPLE_ROWS = 20_000
SAMPLE_VALUES = 2**20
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
    other_features : list of Feature
        As `features`, among a dataset's columns that were not clustered.
    """

    number: int
    size: int
    center: np.ndarray
    features: list[Feature]
    typical_rows: np.ndarray
    random_rows: np.ndarray
    other_features: list[Feature]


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


def profile_clusters(
    model: Any,
    X: Any,
    *,
    n_features: int = 5,
    n_rows: int = 5,
    profile: Sequence[str] | None = None,
    random_state: Any = 0,
) -> Profiles:
    """Label the rows of `X` as `predict` does, and describe each cluster.

    Parameters
    ----------
    model : a fitted gpukm model with centres, or a scikit-learn Pipeline that ends with one
        With a pipeline, clusters are described in the columns of `X` as they are before it.
    X : whatever `model.predict` takes
    n_features, n_rows : int, default=5
        How many features, and how many typical and random rows, each profile has.
    profile : list of str, optional
        For a dataset of table files: columns that were not clustered, to compare between clusters.
        By default, all that hold measurements or a few categories.
    random_state : int, Generator, RandomState or None, default=0

    Examples
    --------
    >>> from gpukm import KMeans
    >>> profile_clusters(KMeans.from_centers([[0], [9]]), [[0], [1], [8], [9]])
    0: 2 rows; low x0
    1: 2 rows; high x0
    """
    n_features, n_rows = check_count("n_features", n_features), check_count("n_rows", n_rows)
    study, rng = study_of(model, X, profile), as_generator(random_state)
    with closing(Tally(study, n_rows, rng)) as tally:
        return profiles_of(study, tally, sample_of(study, tally, rng), n_features)


class Sample(NamedTuple):
    """Rows that are not outliers, dense, and as the metric compares them."""

    points: np.ndarray
    labels: np.ndarray


def sample_of(study: Study, tally: Tally, rng: np.random.Generator) -> Sample:
    if not tally.sizes[:-1].any():
        raise ValueError("every row is an outlier to this model, so there is nothing to describe.")
    size = max(min(SAMPLE_ROWS, SAMPLE_VALUES // len(study.coordinates)), 100)
    rows, labels = tally.sample(size, rng)
    with on_device(study.take(rows), study.model, study.device) as placed:
        return Sample(placed.take(np.arange(len(rows))), labels)


def profiles_of(study: Study, tally: Tally, sample: Sample, n_features: int) -> Profiles:
    model, ids, k = study.model, study.cluster_ids, study.k
    centers = model.centers if model.scaling is None else model.scaling.undo(model.centers)
    if study.table is None:
        assert tally.sums is not None
        found = features.of_sums(tally.sums[:k], sample.points, study.names, model.scaling)
    else:
        found, means = features.of_table(study.table, tally)
        centers = means if study.is_pipeline or model.mixed else centers
    context = study.context and features.of_table(study.context, tally)[0]
    clusters = [
        Cluster(
            int(ids[c]),
            int(tally.sizes[c]),
            centers[c],
            found.distinctive(c, n_features),
            tally.typical[c],
            tally.drawn[c],
            context.distinctive(c, n_features) if context else [],
        )
        for c in range(k)
    ]
    flags = [
        *_tiny(ids, tally.sizes[:k]),
        *_near_identical(study, tally),
        *_dominant(study, sample.points),
    ]
    return Profiles(clusters, study.columns, flags, tally.n, int(tally.sizes[k]))


def _some(items: list[Any]) -> str:
    return ", ".join(map(str, items[:10])) + f" and {len(items) - 10:,} more" * (len(items) > 10)


def _tiny(ids: np.ndarray, sizes: np.ndarray) -> Iterator[Flag]:
    limit = max(2, int(np.ceil(TINY_SHARE * sizes.mean())))
    if tiny := ids[sizes < limit].tolist():
        message = f"Tiny clusters, of under {limit:,} rows, which may be outliers: {_some(tiny)}."
        yield Flag("tiny", tiny, message)


def _near_identical(study: Study, tally: Tally) -> Iterator[Flag]:
    centers, ids, metric = study.model.predictor().centers, study.cluster_ids, study.model.metric
    if (k := len(centers)) < 2:
        return
    with on_device(centers, study.model, study.device) as rows:
        squared, nearest = rows.top_k(centers, 2)
    others = np.where(nearest[:, 1] == np.arange(k), nearest[:, 0], nearest[:, 1])
    totals, sizes = tally.distance_totals, tally.sizes
    usual = (totals[:k] + totals[others]) / np.maximum(sizes[:k] + sizes[others], 1)
    limit = NEAR_IDENTICAL ** (2 if metric.is_unit else 1)
    close = np.flatnonzero(metric.distances(squared[:, 1]) <= limit * usual)
    if pairs := sorted({tuple(sorted(ids[[c, others[c]]].tolist())) for c in close}):
        named = _some([f"{first} with {second}" for first, second in pairs])
        message = f"Near-identical centres, so k may be too large: {named}."
        yield Flag("near-identical", np.unique(pairs).tolist(), message)


def _dominant(study: Study, sample: np.ndarray) -> Iterator[Flag]:
    names, groups = np.unique(study.coordinates, return_inverse=True)
    terms = np.abs(sample - sample.mean(axis=0)) ** study.model.metric.power
    totals, even = np.bincount(groups, terms.mean(axis=0)), 1 / len(names)
    if len(names) > 1 and totals.max() > totals.sum() * (even + DOMINANT * (1 - even)):
        message = (
            f"{names[totals.argmax()]} makes up {totals.max() / totals.sum():.0%} of the "
            "distances, so the other columns hardly count. Scaling the columns would change that."
        )
        yield Flag("dominant feature", [], message)
