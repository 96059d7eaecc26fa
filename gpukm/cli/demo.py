"""gpukm demo"""

import time

from gpukm.cli.options import Device


def demo(device: Device = "auto") -> None:
    """Cluster and quantize a photograph that scikit-learn ships."""
    import numpy as np
    from sklearn import cluster, datasets

    from gpukm.color.quantization import quantize
    from gpukm.estimators.kmeans import KMeans

    photograph = datasets.load_sample_image("china.jpg")
    patches = np.lib.stride_tricks.sliding_window_view(photograph, (8, 8, 3))[::3, ::3]
    X, k = patches.reshape(-1, 8 * 8 * 3).astype(np.float32), 256
    print(f"{len(X):,} patches of china.jpg, {X.shape[1]} values each, into {k} clusters")

    ours = KMeans(k, random_state=0, device=device)
    for name, model in [("gpukm", ours), ("scikit-learn", cluster.KMeans(k, random_state=0))]:
        started = time.perf_counter()
        model.fit(X)
        seconds, where = time.perf_counter() - started, getattr(model, "device_", "cpu")
        print(f"{name:>12} on {where}: {seconds:5.2f} s, inertia {model.inertia_:.5g}")
    if ours.device_ != "cpu":
        print("The first fit on a GPU includes compiling kernels; later ones reuse them.")
    print(f"labels_ equals predict(X): {np.array_equal(ours.labels_, ours.predict(X))}")

    for colors in (16, 256):
        started = time.perf_counter()
        result = quantize(photograph, colors, device=device)
        seconds = time.perf_counter() - started
        print(f"the photograph in {colors} colours: {seconds:.2f} s, PSNR {result.psnr:.1f} dB")
