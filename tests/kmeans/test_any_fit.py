"""Whatever the shape, type, weights and settings, a fit keeps its promises."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from gpukm import KMeans, MiniBatchKMeans
from tests import reference
from tests.data import blobs


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=60)
@given(
    n=st.integers(1, 600),
    d=st.sampled_from([1, 2, 5, 30]),
    k=st.integers(1, 40),
    distinct=st.integers(1, 600),
    scale=st.sampled_from([1, 1e-18, 1e18]),
    weighting=st.sampled_from(["none", "wild", "mostly zero"]),
    form=st.sampled_from(["dense", "sparse", "streamed"]),
    estimator=st.sampled_from([KMeans, MiniBatchKMeans]),
    init=st.sampled_from(["k-means++", "k-means||", "random"]),
    metric=st.sampled_from(["euclidean", "cosine"]),
    max_iter=st.sampled_from([1, 3, 12]),
    seed=st.integers(0, 2**32 - 1),
)
def test_labels_and_inertia_belong_to_finite_centres(
    stage, n, d, k, distinct, scale, weighting, form, estimator, init, metric, max_iter, seed
):
    rng = np.random.default_rng(seed)
    X = blobs(distinct, d, seed=seed)[rng.integers(distinct, size=n)] * np.float32(scale)
    weights = {"none": np.ones(n), "wild": rng.lognormal(sigma=8, size=n)}.get(weighting)
    if weights is None:
        weights = 1.0 * ((rng.random(n) < 0.05) | (np.arange(n) == 0))
    model = estimator(min(k, n), init=init, n_init=1, metric=metric, max_iter=max_iter)
    model.set_params(
        random_state=seed, device="cpu", memory_limit=10**5 if form == "streamed" else None
    )
    given_rows = sparse.csr_array(X) if form == "sparse" else X
    model.fit(given_rows, sample_weight=weights)

    assert np.isfinite(model.cluster_centers_).all() and model.n_iter_ <= max_iter
    assert_array_equal(model.predict(given_rows), model.labels_)
    measure = reference.squared_distances if metric == "euclidean" else reference.cosine_distances
    distances = measure(X, model.cluster_centers_)
    own, noise = distances[np.arange(n), model.labels_], 1e-13 * (metric == "cosine")
    assert (own <= distances.min(axis=1) * (1 + 1e-11) + noise).all()
    assert model.inertia_ == pytest.approx(weights @ own, rel=1e-9, abs=noise * weights.sum())
