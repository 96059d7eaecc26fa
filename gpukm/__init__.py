"""Exact, repeatable k-means for NVIDIA GPUs, with a NumPy backend."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Loaded on first use: the command line never needs scikit-learn, which is slow to import.
_HOMES = {
    "KMeans": "estimators.kmeans",
    "MiniBatchKMeans": "estimators.minibatch",
    "KMedians": "estimators.kmedians",
    "KMedoids": "estimators.kmedoids",
    "KPrototypes": "estimators.kprototypes",
    "SpectralClustering": "estimators.spectral",
    "DBSCAN": "estimators.dbscan",
    "HierarchicalKMeans": "estimators.hierarchical",
    "k_means": "estimators.functions",
    "kmeans_plusplus": "estimators.functions",
    "batched_kmeans": "estimators.batched",
    "find_duplicates": "curation.duplicates",
    "Duplicates": "curation.duplicates",
    "choose_k": "analysis.choosing",
    "profile_clusters": "analysis.profiles",
    "write_report": "analysis.report",
    "load": "estimators.loading",
    "open_dataset": "io.opening",
    "Dataset": "datasets.dataset",
    "quantize": "color.quantization",
    "learn_palette": "color.quantization",
    "Quantized": "color.result",
    "DeviceError": "errors",
    "DeviceMemoryError": "errors",
}
__all__ = [*_HOMES, "metrics"]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("gpukm.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpukm' has no attribute {name!r}")
    return getattr(import_module(f"gpukm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
