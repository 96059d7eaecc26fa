"""The report's page, and its estimate of the silhouette."""

import re

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics

import gpukm
from gpukm import KMeans, write_report
from gpukm.analysis import silhouette
from gpukm.analysis.study import study_of
from gpukm.analysis.tally import Tally
from tests.analysis.page import Page
from tests.data import blobs
from tests.helpers import customers

MARKUP = '<script>alert("x")</script>'


def test_a_report_stands_alone_and_keeps_text_as_text(tmp_path):
    frame = customers().rename(columns={"age": MARKUP}, index=lambda row: f"<b id={row}>")
    frame = frame.assign(plan=frame["plan"].fillna("<img src=x>"), **{MARKUP: frame[MARKUP] * 99})
    model = gpukm.KPrototypes(3, gamma=9000, random_state=0).fit(frame)
    write_report(model, frame, tmp_path / "report.html", title=MARKUP)
    page = Page(tmp_path / "report.html")
    assert (
        not {"script", "img", "link"} & set(page.tags)
        and not {"src", "href", "id"} & page.attributes
    )
    assert (page.tags.count("svg"), page.tags.count("details")) == (3, 3)
    assert all(text in page.text for text in (f"{MARKUP} makes up", "<img src=x>", "<b id="))


@pytest.mark.parametrize(
    ("X", "k"),
    [
        (blobs(2500, 70), 1000),
        (blobs(9, 1, dtype=np.float16), 1),
        (sparse.csr_array(blobs(90, 5).clip(0)), 4),
    ],
)
def test_reports_of_other_shapes(tmp_path, X, k):
    write_report(KMeans(k, effort=0.1, random_state=0).fit(X), X, tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert (
        page.tags.count("details") == k
        and page.tags.count("text") < 80
        and "nan" not in page.text.split()
    )


@pytest.mark.parametrize(
    ("metric", "k", "as_given"),
    [("euclidean", 500, np.asarray), ("cosine", 4, np.asarray), ("cosine", 300, sparse.csr_array)],
)
def test_the_sampled_silhouette_is_unbiased(monkeypatch, metric, k, as_given):
    monkeypatch.setattr(silhouette, "QUERY_ROWS", 1000)
    monkeypatch.setattr(silhouette, "FEWEST_REFERENCES", 0)
    X, rng = blobs(5000, 12), np.random.default_rng(0)
    model = KMeans(k, metric=metric, effort=0.1, random_state=0).fit(X)
    exact = metrics.silhouette_samples(X, model.labels_, metric=metric)
    study = study_of(model, as_given(X), None)
    found = silhouette.estimate(study, Tally(study, 3, rng), rng)
    assert abs(found.mean - exact.mean()) < 3 * exact.std() / 1000**0.5


def test_with_few_rows_the_page_has_the_exact_silhouette(tmp_path):
    X = blobs(400, 3)
    model = gpukm.KMedians(40, n_init=1, random_state=0).fit(X)
    write_report(model, X, tmp_path / "report.html")
    shown = re.search(r"(\S+) on average over 400 rows", Page(tmp_path / "report.html").text)[1]
    assert shown == f"{metrics.silhouette_score(X, model.labels_, metric='manhattan'):.2f}"
