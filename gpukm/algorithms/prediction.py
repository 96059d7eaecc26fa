from gpukm.kmeans.prediction import Numbering

__all__ = ["Numbering"]
