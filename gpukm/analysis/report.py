"""`write_report`: one self-contained HTML page about a clustering. report.html is its template."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gpukm.analysis import figures, silhouette
from gpukm.analysis.features import Feature
from gpukm.analysis.profiles import (
    Cluster,
    Profiles,
    Sample,
    feature_name,
    headline,
    profiles_of,
    sample_of,
)
from gpukm.analysis.study import Study, study_of
from gpukm.analysis.tally import Tally
from gpukm.backends import arrays
from gpukm.datasets.categories import Coded
from gpukm.datasets.dataset import Dataset, stored_rows
from gpukm.datasets.parameters import as_generator
from gpukm.io.atomic import check_outputs, replacing

MOST_CLUSTERS = 20_000
PROJECTED_ROWS = 5000
FEATURES = 5
QUOTED_ROWS = 3  # typical ones, and as many random ones
SHOWN_COLUMNS = 12
MOST_QUOTED_COLUMNS = 60  # more are an embedding's, and would tell a reader nothing
OPEN_CLUSTERS = 8

Quoted = dict[int, tuple[str, np.ndarray]]  # by row: its ID, and its values in their own units


def write_report(
    model: Any,
    X: Any,
    path: str | os.PathLike[str],
    *,
    title: str = "Clusters",
    profile: Sequence[str] | None = None,
    random_state: Any = 0,
) -> Profiles:
    """Write a page with the profiles, the sizes, a silhouette plot and a projection.

    The page has no scripts and loads nothing. It quotes a few rows of each cluster, by a frame's
    index or a table's ID, so share it as you would the data.

    Parameters
    ----------
    model, X, profile, random_state
        As for `profile_clusters`, whose result this returns.
    path : path
    title : str
    """
    sources = X.shards if isinstance(X, Dataset) else []
    check_outputs([Path(path)], [Path(shard.name) for shard in sources])
    return report_on(study_of(model, X, profile), Path(path), title, as_generator(random_state))


def report_on(study: Study, path: Path, title: str, rng: np.random.Generator) -> Profiles:
    if study.k > MOST_CLUSTERS:
        raise ValueError(
            f"the model has {study.k:,} clusters; a report's limit is {MOST_CLUSTERS:,}."
        )
    with closing(Tally(study, QUOTED_ROWS, rng)) as tally:
        quoted = _quoted_rows(study, tally)  # may decode a table again, so before samples take room
        sample = sample_of(study, tally, rng)
        profiles = profiles_of(study, tally, sample, FEATURES)
        sizes = tally.sizes[:-1]
        projection = _projection(study, sample, sizes, rng)
        del sample
        silhouettes = silhouette.estimate(study, tally, rng)
    largest_first = sorted(profiles.clusters, key=lambda cluster: -cluster.size)
    page = _template().generate(
        title=title,
        model=study.model,
        profiles=profiles,
        dropped=sum(
            len(getattr(own, "dropped", ())) for own in getattr(study.matrix, "shards", ())
        ),
        sizes={
            "least": sizes.min(),
            "most": sizes.max(),
            "median": np.median(sizes),
            "figure": figures.sizes(study.cluster_ids, sizes),
        },
        silhouette=silhouettes and _silhouette(silhouettes, study.cluster_ids),
        projection=projection,
        is_open=study.k <= OPEN_CLUSTERS,
        sections=(_section(cluster, profiles.columns, quoted) for cluster in largest_first),
    )
    with replacing(path) as (draft,), draft.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(page)
    return profiles


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"cell": _cell, "difference": _difference, "commas": "{:,.0f}".format}
    return environment.get_template("report.html")


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value if len(value) <= 80 else f"{value[:79]}…"
    if np.isnan(value := float(value)):
        return ""
    return f"{value:,.0f}" if 10_000 <= abs(value) < 1e15 else f"{value:.4g}"


def _difference(feature: Feature) -> list[Any]:
    means = (
        own if feature.category is None else f"{own:.0%}" for own in (feature.mean, feature.overall)
    )
    return [feature_name(feature), *means, f"{feature.score:+.1f}"]


def _silhouette(found: silhouette.Silhouettes, ids: np.ndarray) -> dict[str, Any]:
    present, counts = np.unique(found.labels, return_counts=True)
    by_cluster = np.split(found.values[found.labels.argsort(stable=True)], counts.cumsum()[:-1])
    return {
        "mean": found.mean,
        "rows": len(found.values),
        "figure": figures.silhouettes(ids[present], by_cluster),
        "means": dict(zip(ids[present].tolist(), map(np.mean, by_cluster), strict=True)),
    }


def _principal_axes(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The two main axes of centred points, by randomized SVD (Halko and others, 2011)."""
    basis = rng.standard_normal((points.shape[1], 12))
    for _ in range(6):
        basis = np.linalg.qr(points.T @ np.linalg.qr(points @ basis).Q).Q
    found = np.linalg.svd(points @ basis, full_matrices=False).Vh[:2] @ basis.T
    return np.pad(found, [(0, 2 - len(found)), (0, 0)])


def _projection(
    study: Study, sample: Sample, sizes: np.ndarray, rng: np.random.Generator
) -> dict[str, Any]:
    shown = rng.permutation(len(sample.points))[:PROJECTED_ROWS]
    points, ids = sample.points[shown], study.cluster_ids
    mean = points.mean(axis=0)
    points -= mean
    axes = _principal_axes(points, rng)
    flat, centers = points @ axes.T, study.model.predictor().centers @ axes.T - mean @ axes.T
    return {
        "rows": len(points),
        "share": np.vdot(flat, flat) / np.vdot(points, points) if points.any() else 1,
        "named": figures.NAMED,
        "figure": figures.projection(flat, ids[sample.labels[shown]], centers, ids, sizes),
    }


def _quoted_rows(study: Study, tally: Tally) -> Quoted:
    own = [rows[c] for c in range(study.k) for rows in (tally.typical, tally.drawn)]
    rows, given = np.unique(np.concatenate(own)), study.given
    if isinstance(given, Coded):
        values, categories = given.values[rows], given.categories
    elif len(study.columns) <= MOST_QUOTED_COLUMNS and not arrays.is_dask(given):
        values = arrays.as_dense(stored_rows(given, rows))
        categories = {i: own.texts for i, own in getattr(given, "vocabularies", {}).items()}
    else:
        values, categories = np.empty((len(rows), 0)), {}
    values = values.astype(object) if categories else values
    for column, texts in categories.items():
        values[:, column] = [texts[int(code)] for code in values[:, column]]
    names = map(str, study.ids(rows))
    return dict(zip(rows.tolist(), zip(names, values, strict=True), strict=True))


def _section(cluster: Cluster, columns: list[str], quoted: Quoted) -> dict[str, Any]:
    """What the template shows of one cluster, besides its profile."""
    marked = [columns.index(feature.column) for feature in cluster.features]
    leading = range(min(len(columns), SHOWN_COLUMNS))
    shown = sorted(list(dict.fromkeys([*marked, *leading]))[:SHOWN_COLUMNS])
    groups = {
        "typical": [quoted[row] for row in cluster.typical_rows.tolist()],
        "random": [quoted[row] for row in cluster.random_rows.tolist()],
    }
    lines = []
    if not cluster.size or len(groups["typical"][0][1]):
        lines = [["centre", "", *cluster.center[shown]]]
        lines += [[kind, name, *own[shown]] for kind in groups for name, own in groups[kind]]
    return {
        "cluster": cluster,
        "color": figures.color(cluster.number),
        "headline": headline(cluster),
        "columns": [columns[index] for index in shown],
        "lines": lines,
        "rows": {kind: [name for name, _ in own] for kind, own in groups.items()},
    }
