"""The benchmark's inputs. Without the files from `bench.embed`, generated ones stand in."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

EMBEDDINGS = {
    "sentences": (60_000, 384),
    "mbert": (119_547, 768),
    "speech": (60_000, 384),
    "resnet": (33_792, 1024),
    "descriptors": (135_168, 96),
}
HELD_OUT_SHARE = 0.05


class Data(NamedTuple):
    name: str
    X: Any
    held_out: Any = None

    def work(self, k: int) -> str:
        return f"{self.name}, {self.X.shape[0]:,} x {self.X.shape[1]:,}, k = {k:,}"


def like_embeddings(n: int, d: int, seed: int = 0) -> np.ndarray:
    """Overlapping topics of uneven size under a falling spectrum, so that near-ties are common."""
    rng = np.random.default_rng(seed)
    spectrum = (np.arange(d, dtype=np.float32) + 16) ** -0.5
    topics = rng.standard_normal((max(2, n // 40), d), np.float32)
    topics += 0.8 * topics[rng.integers(min(64, len(topics)), size=len(topics))]
    X = rng.standard_normal((n, d), np.float32)
    X += 0.6 * topics[(len(topics) * rng.random(n) ** 2).astype(int)]
    X *= spectrum
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def embeddings(folder: Path | None, name: str) -> Data:
    if folder:
        X = np.load(folder / f"{name}.npy")
    else:
        name, X = f"generated like {name}", like_embeddings(*EMBEDDINGS[name])
    return with_held_out(name, X)


def with_held_out(name: str, X: np.ndarray) -> Data:
    is_held = np.random.default_rng(0).random(len(X)) < HELD_OUT_SHARE
    return Data(name, X[~is_held], X[is_held])


def patches() -> Data:
    from skimage import data, util

    images = data.astronaut(), data.chelsea(), data.coffee(), data.rocket()
    windows = [util.view_as_windows(image, (6, 6, 3), 3).reshape(-1, 108) for image in images]
    return with_held_out("patches", np.concatenate(windows).astype(np.float32))


def pixels() -> Data:
    from sklearn.datasets import load_sample_image

    try:
        from skimage.data import retina

        image = retina()
    except ImportError:
        image = np.tile(load_sample_image("china.jpg"), (7, 1, 1))
    return Data("pixels", image.reshape(-1, 3).astype(np.float32))


def table() -> Data:
    """Standardised columns that are correlated, half of them skewed."""
    rng = np.random.default_rng(1)
    X = 0.3 * rng.normal(size=(10**6, 6)) @ rng.normal(size=(6, 20))
    X += 0.5 * rng.normal(size=X.shape)
    X[:, :10] = np.exp(X[:, :10])
    return Data("generated table", ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32))


def tfidf(folder: Path) -> Data:
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import TfidfVectorizer

    sentences = (folder / "sentences.txt").read_text(encoding="utf-8").split("\n")
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), max_features=100_000, dtype=np.float32)
    return Data("TF-IDF", csr_array(vectorizer.fit_transform(sentences)))
