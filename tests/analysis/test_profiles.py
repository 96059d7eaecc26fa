"""Profiles of clusters, and their flags."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from gpukm import KMeans, profile_clusters, write_report
from tests import reference
from tests.helpers import customers, groups


def test_profiles(device):
    X = groups([0, 1, 2])
    model = KMeans(3, random_state=0, device=device).fit(pd.DataFrame(X, columns=["a", "b"]))
    profiles = profile_clusters(model, pd.DataFrame(X, columns=["a", "b"]), n_rows=4)
    assert not profiles.flags and profiles.columns == ["a", "b"]
    for cluster in profiles.clusters:
        members = np.flatnonzero(model.labels_ == cluster.number)
        scores = (X[members].mean(axis=0) - X.mean(axis=0)) / X.std(axis=0)
        order = reference.squared_distances(X[members], cluster.center[None])[:, 0].argsort()
        assert cluster.size == 20 and set(cluster.random_rows) < set(members)
        assert_array_equal(cluster.typical_rows, members[order[:4]])
        assert_allclose([f.score for f in cluster.features], sorted(scores, key=abs)[::-1])


def test_outliers_do_not_change_the_profiles():
    X = groups([0, 1, 2])
    model = KMeans(3, outlier_factor=2, random_state=0).fit(X)
    clean, dirty = (profile_clusters(model, own) for own in (X, np.vstack([X, X[:9] + 900])))
    assert str(dirty) == f"{clean}\n-1: 9 outliers"


def test_pipelines_of_text_and_of_frames_with_lists(tmp_path):
    texts = pd.Series(["cat dog", "dog cat", "car bus", "bus car"] * 5)
    frame = pd.DataFrame({"text": texts, "tags": [[1]] * 20})
    for X, first in (
        (texts, TfidfVectorizer()),
        (frame, make_column_transformer((TfidfVectorizer(), "text"))),
    ):
        pipeline = make_pipeline(
            first, "passthrough", make_pipeline(KMeans(2, random_state=0))
        ).fit(X)
        assert "cat" in str(write_report(pipeline, X, tmp_path / "report.html"))


def test_flags():
    X = np.vstack([groups([0, 1]) * [50, 1], [[9000, 0]]])
    model = KMeans.from_centers([[-1, 0], [1500, 0], [1, 0], [9000, 0]])
    flags = {flag.kind: flag for flag in profile_clusters(model, X).flags}
    assert (flags["tiny"].clusters, flags["near-identical"].clusters) == ([3], [0, 2])
    assert flags["dominant feature"].message.startswith("x0 makes up 100%")


def test_a_pipeline_is_described_in_its_input_columns():
    frame = customers().assign(spend=lambda own: own["spend"].where(own.index % 7 > 0))
    steps = make_column_transformer(
        (SimpleImputer(), ["age", "spend"]), (OneHotEncoder(), ["plan"])
    )
    pipeline = make_pipeline(steps, KMeans(3, random_state=0)).fit(frame)
    for cluster in profile_clusters(pipeline, frame, n_features=20).clusters:
        own = frame[pipeline.predict(frame) == cluster.number]
        found = {(feature.column, feature.category): feature.mean for feature in cluster.features}
        assert_allclose([cluster.center[3], found["spend", None]], own["spend"].mean())
        assert_allclose(found["plan", "a"], (own["plan"] == "a").mean())
