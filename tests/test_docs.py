"""The examples in the docs run, and the pages keep up with the code."""

import doctest
import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gpukm
from tests.data import blobs
from tools import api

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


def examples(language):
    found = {
        path.name: re.findall(rf"```{language}\n(.*?)```", text, re.S)
        for path, text in PAGES.items()
    }
    return [pytest.param("\n".join(found[name]), id=name) for name in sorted(found) if found[name]]


@pytest.mark.parametrize("code", examples("python"))
def test_python_examples(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


def write_inputs():
    """The files that the example commands name."""
    for folder in ("shards", "corpus", "photos", "sprites"):
        Path(folder).mkdir()
    X = blobs(1100, 4)
    for name in ("embeddings.npy", "shards/0.npy"):
        np.save(name, X)
    pd.DataFrame({"vector": list(X)}).to_parquet("shards/0.parquet")
    pd.DataFrame({"vector": list(blobs(400, 32, spread=0))}).to_parquet("corpus/0.parquet")
    table = pd.DataFrame({"name": range(200), "age": X[:200, 0], "spend": X[:200, 1], "plan": "a"})
    for name in ("customers.csv", "new_customers.csv"):
        table.to_csv(name, index=False)
    table["spend"] = table["spend"].mask(table.index % 50 == 0)
    table.assign(year=2007).to_csv("penguins.csv", index=False)
    table.assign(survived=0, body=None, fare=X[:200, 2] ** 2, sex="female").to_csv("titanic.csv")
    for name in ("photo.jpg", "photos/a.jpg", "sprites/a.png"):
        Image.fromarray((X[:300, :3] * 40 % 256).astype(np.uint8).reshape(15, 20, 3)).save(name)


@pytest.mark.parametrize(
    "script", [own for own in examples("sh") if "\ngpukm" in f"\n{own.values[0]}"]
)
def test_command_examples(script, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    for line in re.findall(r"^gpukm (.*)", script, re.M):
        if "--scheduler" not in line:  # test_dask.py covers it, with a cluster of its own
            status, _, errors = run(*shlex.split(line, comments=True))
            assert status == 0, (line, errors)


@pytest.mark.parametrize("name", [n for n in gpukm.__all__ if hasattr(getattr(gpukm, n), "fit")])
def test_an_estimators_examples(name):
    """Their module is the package, so pytest's own search for examples passes them over."""
    kind, runner = getattr(gpukm, name), doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(kind, module=False, globs={name: kind, "np": np}):
        assert not runner.run(example).failed


def test_the_reference_is_current():
    assert PAGES[ROOT / "docs/api.md"] == api.page(), "run python -m tools.api"


def test_type_checkers_see_the_names_that_load_lazily():
    typed = re.findall(r"from (\S+) import (\w+) as", Path(gpukm.__file__).read_text())
    assert sorted(name for _, name in typed) == sorted([*gpukm.__all__, "__version__"])
    assert all(getattr(import_module(home), name) is getattr(gpukm, name) for home, name in typed)


@pytest.mark.slow
def test_mypy_knows_the_public_names(tmp_path):
    from mypy.api import run

    code = "import gpukm\nreveal_type(gpukm.KMeans(2).fit([[1]]))\nfrom gpukm import Nonsense"
    options = ["--config-file", "", "--follow-imports=silent", "--cache-dir", str(tmp_path)]
    said = run(["-c", code, *options])[0]
    assert 'KMeans"' in said and 'has no attribute "Nonsense"' in said


def test_every_link_leads_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
            other = (path.parent / target).resolve() if target else path
            headings = re.findall(r"^#+ (.*)", PAGES.get(other, ""), re.M)
            assert other.exists(), (path.name, target)
            assert anchor in ["", *(re.sub(r"\W+", "-", own.lower()) for own in headings)], anchor
