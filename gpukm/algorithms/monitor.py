from gpukm.kmeans.monitor import Pass

__all__ = ["Pass"]
