"""Draws docs/methods.png: `python -m bench.gallery`."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_circles, make_moons

import gpukm


def cases() -> list[tuple[str, np.ndarray, object]]:
    rng = np.random.default_rng(0)
    pair = rng.normal(np.repeat([[-3, 0], [3, 0]], 200, axis=0), 0.8)
    wild = np.vstack([pair, rng.normal([2, 45], 1, (8, 2))])
    ring = make_moons(400, noise=0.04, random_state=0)[0]
    noisy = np.vstack([ring, rng.uniform([-1.5, -1], [2.5, 1.5], (40, 2))])
    circles = make_circles(400, noise=0.05, factor=0.45, random_state=0)[0]
    return [
        ("8 outliers, far above", wild, gpukm.KMedians(2, random_state=0)),
        ("centres must be rows", ring, gpukm.KMedoids(2, random_state=0)),
        ("nested shapes", circles, gpukm.SpectralClustering(2, random_state=0)),
        ("shapes among noise", noisy, gpukm.DBSCAN(0.15)),
    ]


def main() -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    colors = np.array(["#3b6fb6", "#e08a1e", "#9aa1a9"])
    for column, (name, X, remedy) in zip(figure.subplots(2, 4).T, cases(), strict=True):
        for axes, model in zip(column, (gpukm.KMeans(2, random_state=0), remedy), strict=True):
            axes.scatter(*X.T, s=5, c=colors[model.fit_predict(X)])
            if hasattr(model, "cluster_centers_"):
                axes.scatter(*model.cluster_centers_.T, s=70, c="black", marker="x")
            title = type(model).__name__ if model is remedy else f"KMeans: {name}"
            axes.set(
                title=title, xticks=[], yticks=[], **({"ylim": (-4, 4)} if X.max() > 9 else {})
            )
            axes.title.set_size(10)
    figure.savefig("docs/methods.png", dpi=90)


if __name__ == "__main__":
    main()
