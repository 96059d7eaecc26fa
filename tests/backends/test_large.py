"""Offsets past 2^31. Run with `pytest -m large`; add `-m "large and gpu"` for the card alone."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from gpukm import KMeans, open_dataset
from tests import reference
from tests.data import blobs
from tests.helpers import with_centers

pytestmark = pytest.mark.large
ON_EACH = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@ON_EACH
def test_the_last_rows_of_over_two_billion_values(where):
    X = np.tile(blobs(1000, 1024, groups=1, dtype=np.float16), (2100, 1))
    X[-1000:] += 100
    model = KMeans(2, random_state=0, device=where).fit(X)
    assert np.flatnonzero(model.labels_ == model.labels_[-1]).tolist() == list(
        range(2_099_000, 2_100_000)
    )
    assert_allclose(
        model.cluster_centers_[model.labels_[-1]], X[-1000:].mean(0, np.float64), rtol=1e-6
    )


@ON_EACH
def test_the_last_rows_of_over_two_billion_distances(where):
    X = blobs(2_100_000, 4)
    distances = with_centers(X[:1024], where).transform(X)
    assert_allclose(
        distances[-9:], np.sqrt(reference.squared_distances(X[-9:], X[:1024])), rtol=1e-5
    )


def test_a_parquet_list_column_of_over_two_billion_values(tmp_path):
    def rows(value):
        values = pa.array(np.full(10_000 * 1024, value, np.int8))
        return pa.table({"vector": pa.ListArray.from_arrays(np.arange(10_001) * 1024, values)})

    with pq.ParquetWriter(tmp_path / "a.parquet", rows(0).schema) as writer:
        for value in [0] * 209 + [9]:
            writer.write_table(rows(value))
    model = KMeans.from_centers([[0] * 1024, [9] * 1024], memory_limit="1GB", device="cpu")
    assert np.bincount(model.predict(open_dataset(tmp_path))).tolist() == [2_090_000, 10_000]
