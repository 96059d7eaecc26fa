"""Exact, repeatable k-means for NVIDIA GPUs, with a NumPy backend."""

from importlib import import_module
from typing import TYPE_CHECKING

from gpukm.version import __version__ as __version__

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

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from gpukm import metrics as metrics
    from gpukm.analysis.choosing import choose_k as choose_k
    from gpukm.analysis.profiles import profile_clusters as profile_clusters
    from gpukm.analysis.report import write_report as write_report
    from gpukm.color.quantization import learn_palette as learn_palette
    from gpukm.color.quantization import quantize as quantize
    from gpukm.color.result import Quantized as Quantized
    from gpukm.curation.duplicates import Duplicates as Duplicates
    from gpukm.curation.duplicates import find_duplicates as find_duplicates
    from gpukm.datasets.dataset import Dataset as Dataset
    from gpukm.errors import DeviceError as DeviceError
    from gpukm.errors import DeviceMemoryError as DeviceMemoryError
    from gpukm.estimators.batched import batched_kmeans as batched_kmeans
    from gpukm.estimators.dbscan import DBSCAN as DBSCAN
    from gpukm.estimators.functions import k_means as k_means
    from gpukm.estimators.functions import kmeans_plusplus as kmeans_plusplus
    from gpukm.estimators.hierarchical import HierarchicalKMeans as HierarchicalKMeans
    from gpukm.estimators.kmeans import KMeans as KMeans
    from gpukm.estimators.kmedians import KMedians as KMedians
    from gpukm.estimators.kmedoids import KMedoids as KMedoids
    from gpukm.estimators.kprototypes import KPrototypes as KPrototypes
    from gpukm.estimators.loading import load as load
    from gpukm.estimators.minibatch import MiniBatchKMeans as MiniBatchKMeans
    from gpukm.estimators.spectral import SpectralClustering as SpectralClustering
    from gpukm.io.opening import open_dataset as open_dataset
else:
    __all__ = [*_HOMES, "metrics"]

    def __getattr__(name):
        if name == "metrics":
            return import_module("gpukm.metrics")
        if name not in _HOMES:
            raise AttributeError(f"module 'gpukm' has no attribute {name!r}")
        return getattr(import_module(f"gpukm.{_HOMES[name]}"), name)

    def __dir__():
        return [*__all__, "__version__"]
