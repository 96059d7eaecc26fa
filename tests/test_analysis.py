"""choose_k, profiles and reports, in Python and as commands."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gpukm
from gpukm import KMeans, choose_k, profile_clusters, write_report
from gpukm.analysis import choosing
from gpukm.analysis.choice import judged
from tests import reference
from tests.data import blobs
from tests.helpers import customers, groups

MARKUP = '<script>alert("x")</script>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data + " "


def test_the_true_k_is_chosen_and_measured(device):
    X, truth = groups([0, 1, 2]), np.arange(60) // 20
    ks = range(2, 8) if device == "cpu" else [3, 4]
    choice = choose_k(X, ks, n_references=2, n_seeds=2, random_state=0, device=device)
    line = pd.DataFrame(choice.table).set_index("k").loc[3]
    assert (choice.best_k, choice.has_structure, choice.measures_agree) == (3, True, True)
    assert line["stability"] == 1 and "k = 3" in choice.reason
    for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
        assert_allclose(line[name], getattr(metrics, f"{name}_score")(X, truth), rtol=1e-6)


def test_many_rows_are_sampled(monkeypatch):
    monkeypatch.setattr(choosing, "FEWEST_FIT_ROWS", 500)
    X = blobs(6000, 6, 4, spread=9)
    choice = choose_k(X, range(1, 7), sample_size=400, random_state=0, memory_limit="500kB")
    assert choice.best_k == 4 and len(choice.plot(Figure()).axes) == 6
    assert_allclose(
        choice.table["inertia"][[0, 3]], [6000 * X.var(axis=0).sum(), 36_000], rtol=0.03
    )


@pytest.mark.parametrize("kind", ["random", "standard_normal"])
@pytest.mark.parametrize("d", [2, 9])
def test_noise_has_no_structure(kind, d):
    choice = choose_k(
        getattr(np.random.default_rng(d), kind)((600, d)), range(2, 7), random_state=0
    )
    assert (choice.best_k, choice.has_structure) == (1, False)
    assert "no cluster structure" in str(choice)


def test_few_distinct_rows():
    assert choose_k(np.tile(np.eye(3), (20, 1)), range(2, 7), random_state=0).best_k == 3


def test_clusters_of_single_rows_do_not_win():
    assert choose_k(groups([0, 1, 2])[::3], range(2, 20), random_state=0).best_k == 3


def test_disagreement_is_reported():
    peaks = {"elbow": 1, "calinski_harabasz": 3, "gap": 3, "silhouette": 1, "stability": 2}
    table = {name: np.eye(4)[peak] for name, peak in peaks.items()}
    table |= {"k": np.arange(1, 5), "gap_error": np.zeros(4), "davies_bouldin": 1 - np.eye(4)[3]}
    choice = judged(table, shows_first=False, largest=99)
    assert (choice.best_k, choice.measures_agree) == (4, False)
    assert "disagree: the elbow prefers 2" in choice.reason and "larger" in choice.reason


@pytest.mark.parametrize("ks", [5, [], [1], [2, 60], [0, 2], range(2, 10**12)])
def test_bad_ks_are_refused(ks):
    with pytest.raises(ValueError, match="ks"):
        choose_k(groups([0, 1, 2]), ks)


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


def test_from_a_table_to_a_report(run, tmp_path):
    frame = pd.DataFrame(groups([0, 1, 2]) * [1, 1000] + 5000, columns=["age", "spend"])
    frame.insert(0, "id", [f"00{row}" for row in range(60)])
    frame.to_csv(table := tmp_path / "t.csv", index=False)
    status, printed, _ = run(
        "choose-k", table, "--k", "2:5", "--scale", "standard", "--plot", tmp_path / "k.PNG"
    )
    assert (status, (tmp_path / "k.PNG").read_bytes()[1:4]) == (0, b"PNG") and "k = 3 is" in printed
    assert (
        run("fit", table, "-k", 3, "--scale", "standard", "--outlier-factor", 2, "-o", tmp_path)[0]
        == 0
    )
    frame.loc[0, "age"] = 0
    frame.rename(columns=str.upper).iloc[:, ::-1].to_csv(table, index=False)
    assert run("predict", tmp_path / "model.npz", table, "-o", tmp_path)[0] == 0
    assert (pd.read_csv(tmp_path / "labels.csv")["cluster"] == -1).tolist() == [True] + [False] * 59
    assert run("report", tmp_path / "model.npz", table, "-o", tmp_path / "r.html")[0] == 0
    words = Page(tmp_path / "r.html").text.split()
    assert "outliers," in words and set(words) & set(frame["id"])
    assert any(word.startswith(("34,", "35,")) for word in words)
    for source in (table, tmp_path / "model.npz"):
        assert "overwrite an input" in run("report", tmp_path / "model.npz", table, "-o", source)[2]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("method", ["kmeans", "kmedians", "kmedoids", "kprototypes"])
def test_each_method_as_a_command(run, tmp_path, method, suffix):
    frame, table = customers(), tmp_path / f"t.{suffix}"
    frame = frame if method == "kprototypes" else frame.drop(columns="city")
    getattr(frame, f"to_{suffix}")(table, index=False)
    own = {
        "kprototypes": ["--categorical", "plan,City"],
        "kmeans": ["--max-cluster-size", 150],
    }.get(method, [])
    assert (
        run("fit", table, "-k", 3, "--method", method, *own, "--scale", "robust", "-o", tmp_path)[0]
        == 0
    )
    labels, model = np.load(tmp_path / "labels.npy"), gpukm.load(tmp_path / "model.npz")
    assert type(model).__name__.lower() == method
    assert_array_equal(model.predict(frame[model.feature_names_in_]), labels)
    getattr(frame[::-1], f"to_{suffix}")(table, index=False)
    assert run("predict", tmp_path / "model.npz", table, "-o", tmp_path)[0] == 0
    assert_array_equal(
        getattr(pd, f"read_{suffix}")(tmp_path / f"labels.{suffix}")["cluster"], labels[::-1]
    )
    assert run("report", tmp_path / "model.npz", table, "-o", tmp_path / "r.html")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit --method kmedians --effort 2", "--effort does not go with --method kmedians"),
        ("fit --metric manhattan", "needs --method"),
        ("fit --method kprototypes", "needs --categorical"),
        ("fit --max-cluster-size 3", "at least 5"),
        ("choose-k --k 5:2", "such as 2:20"),
        ("choose-k --k 2-9", "such as 2:20"),
    ],
)
def test_options_that_do_not_fit_are_named(run, tmp_path, arguments, message):
    np.save(tmp_path / "X.npy", blobs(9, 2))
    rest = ["-k", 2, "-o", tmp_path / "out"] * arguments.startswith("fit")
    status, _, errors = run(*arguments.split(), tmp_path / "X.npy", *rest)
    assert status == 1 and message in errors and not (tmp_path / "out").exists()
