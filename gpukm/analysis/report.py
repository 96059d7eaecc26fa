"""`write_report`: one self-contained HTML page about a clustering. All users' text is escaped."""

import os
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from gpukm.analysis import figures
from gpukm.analysis.profiles import (
    Cluster,
    Profiles,
    Study,
    feature_name,
    headline,
    profiles_of,
    studied,
)
from gpukm.backends import arrays
from gpukm.cluster import scores
from gpukm.datasets.checks import as_matrix
from gpukm.datasets.dataset import Dataset, stored_rows
from gpukm.datasets.parameters import as_generator
from gpukm.io.atomic import check_outputs, replacing

MOST_CLUSTERS = 20_000
SAMPLE_ROWS, SAMPLE_VALUES, SAMPLE_ROWS_PER_CLUSTER = 5000, 2**24, 5
FEATURES, ROWS, SHOWN_COLUMNS, OPEN_CLUSTERS = 5, 3, 12, 8
MOST_QUOTED_COLUMNS = 60  # more are an embedding's, and would tell a reader nothing
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def write_report(
    model: Any,
    X: Any,
    path: str | os.PathLike[str],
    *,
    title: str = "Clusters",
    random_state: Any = 0,
) -> Profiles:
    """Write a page with the profiles, the sizes, a silhouette plot and a projection.

    The page has no scripts and loads nothing. It quotes a few rows of each cluster, by a frame's
    index or a table's ID, so share it as you would the data.

    Parameters
    ----------
    model, X, random_state
        As for `profile_clusters`, whose result this returns.
    path : path
    title : str
    """
    sources = X.shards if isinstance(X, Dataset) else []
    check_outputs([Path(path)], [Path(shard.name) for shard in sources])
    rng = as_generator(random_state)
    with studied(model, X) as study:
        if (k := len(study.model.cluster_centers_)) > MOST_CLUSTERS:
            raise ValueError(
                f"the model has {k:,} clusters; a report's limit is {MOST_CLUSTERS:,}."
            )
        profiles = profiles_of(study, FEATURES, ROWS, rng)
        size = min(SAMPLE_ROWS, max(SAMPLE_VALUES // study.rows.d, 100))
        sample = np.sort(rng.permutation(profiles.n_rows)[:size])
        silhouette, means = _silhouette(study, sample, rng)
        projection = _projection(study, sample, profiles)
        quoted = _quoted_rows(study, X, profiles)
    numbers, sizes = np.array([cluster[:2] for cluster in profiles.clusters]).T
    facts = [f"{profiles.n_rows:,} rows", f"{len(profiles.columns):,} columns", f"{k:,} clusters"]
    facts += [f"{profiles.n_outliers:,} outliers"] * bool(profiles.n_outliers)
    facts.append(f"{type(study.model).__name__} by {study.rows.metric} distance")
    largest_first = sorted(profiles.clusters, key=lambda cluster: -cluster.size)
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        f"<title>{escape(title)}</title>",
        f"<style>{Path(__file__).with_suffix('.css').read_text(encoding='utf-8')}</style>",
        f"<h1>{escape(title)}</h1>{_note(', '.join(facts))}",
        *(f'<p class="flag">{escape(flag.message)}</p>' for flag in profiles.flags),
        '<div class="pair"><section><h2>Sizes</h2>',
        _note(
            f"From {sizes.min():,} to {sizes.max():,} rows; the median is {np.median(sizes):,.0f}."
        ),
        f"{figures.sizes(numbers, sizes)}</section>",
        f"<section><h2>Silhouette</h2>{silhouette}</section></div>",
        f"<h2>Projection</h2>{projection}",
        f"<h2>Profiles</h2>{_note('Largest first. Select a line to open or close it.')}",
        *(_profile(own, profiles, means.get(own.number), quoted) for own in largest_first),
    ]
    with replacing(Path(path)) as (draft,):
        draft.write_text("\n".join(page), encoding="utf-8", errors="replace")
    return profiles


def _note(text: str) -> str:
    return f'<p class="quiet">{escape(text)}</p>'


def _silhouette(
    study: Study, sample: np.ndarray, rng: np.random.Generator
) -> tuple[str, dict[int, float]]:
    """The figure, and each cluster's mean."""
    rows, ids = study.rows, study.model.cluster_ids_
    index = scores.topped_up(sample, study.places, SAMPLE_ROWS_PER_CLUSTER, rng)
    index = index[study.places[index] < len(ids)]
    present, labels = np.unique(study.places[index], return_inverse=True)
    if len(present) < 2:
        return _note("It needs at least two clusters with rows."), {}
    values = scores.silhouettes(rows.subset(index, None), labels)
    by_cluster = np.split(values[labels.argsort(stable=True)], np.bincount(labels).cumsum()[:-1])
    means = [float(own.mean()) for own in by_cluster]
    mean = np.average(means, weights=np.bincount(study.places)[present])
    note = _note(
        f"{mean:.2f} on average over {len(index):,} rows. 1 is well apart; 0 is on a border."
    )
    return note + figures.silhouettes(ids[present], by_cluster), dict(
        zip(ids[present].tolist(), means, strict=True)
    )


def _projection(study: Study, sample: np.ndarray, profiles: Profiles) -> str:
    points, ids = study.rows.take(sample), study.model.cluster_ids_
    mean = points.mean(axis=0)
    points -= mean
    axes = np.zeros((2, points.shape[1]))
    found = randomized_svd(points, min(2, *points.shape), random_state=0)[2]
    axes[: len(found)] = found
    flat, centers = points @ axes.T, (study.model._predictor().centers - mean) @ axes.T
    share = np.vdot(flat, flat) / np.vdot(points, points) if points.any() else 1
    note = f"{len(sample):,} rows on their two main axes, which hold {share:.0%} of the variance."
    note += f" The {figures.NAMED} largest clusters are coloured." * (len(ids) > figures.NAMED)
    labels, sizes = (
        np.append(ids, -1)[study.places[sample]],
        np.array([c.size for c in profiles.clusters]),
    )
    return _note(note) + figures.projection(flat, labels, centers, ids, sizes)


class _Quoted(NamedTuple):
    name: Any
    values: np.ndarray


def _quoted_rows(study: Study, X: Any, profiles: Profiles) -> dict[int, _Quoted]:
    """The ID and the original values of each row that a profile shows."""
    index = np.unique(np.concatenate([own for c in profiles.clusters for own in c[-2:]]))
    names = list(X.index[index]) if hasattr(X, "iloc") else index.tolist()
    if isinstance(X, Dataset) and getattr(X.shards[0], "id_column", None) is not None:
        names = list(_ids(X, index))
    if study.table:
        values = study.table.values[index].astype(object)
        for place, texts in study.table.categories.items():
            values[:, place] = [texts[int(code)] for code in values[:, place]]
    elif len(profiles.columns) <= MOST_QUOTED_COLUMNS and not arrays.is_dask(study.given):
        values = arrays.as_dense(stored_rows(as_matrix(study.given), index))
    else:
        values = np.empty((len(index), 0))
    return dict(zip(index.tolist(), map(_Quoted, names, values), strict=True))


def _ids(dataset: Dataset, index: np.ndarray) -> Iterator[Any]:
    first = 0
    for _, (values, ids) in dataset.pieces():
        for row in index[(index >= first) & (index < first + len(values))].tolist():
            yield row if ids is None else ids[row - first].as_py()
        first += len(values)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return escape(value if len(value) <= 80 else f"{value[:79]}…")
    if np.isnan(value := float(value)):
        return ""
    return f"{value:,.0f}" if 10_000 <= abs(value) < 1e15 else f"{value:.4g}"


def _table(header: Iterable[str], lines: Iterable[Iterable[Any]]) -> str:
    body = "".join("<tr>" + "".join(f"<td>{_cell(value)}" for value in line) for line in lines)
    return f"<table><tr>{''.join(f'<th>{_cell(name)}' for name in header)}{body}</table>"


def _profile(
    cluster: Cluster, profiles: Profiles, silhouette: float | None, quoted: dict[int, _Quoted]
) -> str:
    differences = [
        [
            feature_name(f),
            *(v if f.category is None else f"{v:.0%}" for v in f[2:4]),
            f"{f.score:+.1f}",
        ]
        for f in cluster.features
    ]
    body = "<h3>What sets it apart</h3>" + _table(
        ["", "here", "in all rows", "standard deviations"], differences
    )
    marked = dict.fromkeys(profiles.columns.index(feature.column) for feature in cluster.features)
    shown = sorted(
        [*marked | dict.fromkeys(range(min(len(profiles.columns), SHOWN_COLUMNS)))][:SHOWN_COLUMNS]
    )
    groups = {"typical": cluster.typical_rows.tolist(), "random": cluster.random_rows.tolist()}
    if cluster.size and not len(quoted[groups["typical"][0]].values):
        for kind, own in groups.items():
            names = ", ".join(_cell(str(quoted[row].name)) for row in own)
            body += f"<h3>{kind.title()} rows</h3>{names}"
    else:
        lines = [["centre", "", *cluster.center[shown]]]
        for kind, own in groups.items():
            lines += [[kind, str(quoted[row].name), *quoted[row].values[shown]] for row in own]
        body += "<h3>Centre and rows</h3>" + _table(
            ["", "row", *(profiles.columns[i] for i in shown)], lines
        )
    if silhouette is not None:
        body += _note(f"Its mean silhouette is {silhouette:.2f}.")
    return (
        f"<details{' open' * (len(profiles.clusters) <= OPEN_CLUSTERS)}><summary>"
        f'<b style="border-color:{figures.color(cluster.number)}">{cluster.number}</b>'
        f"<span>{cluster.size:,} rows, {cluster.size / profiles.n_rows:.1%}</span>"
        f"{escape(headline(cluster))}</summary><div>{body}</div></details>"
    )
