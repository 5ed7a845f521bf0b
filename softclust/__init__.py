"""Soft clustering, and the comparison of soft partitions.

>>> import softclust as sc
>>> iris = sc.datasets.iris()
>>> fit = sc.fcm(iris.features, k=3)
>>> round(float(sc.rand(iris.labels, fit.labels)), 2)
0.88
"""

import lazy_loader

__version__ = "0.2.0"

# Maps the name of each algorithm's function, which is also its module's name, to its scikit-learn estimator's name.
ALGORITHMS = {
    "kmeans": "KMeans",
    "fcm": "FuzzyCMeans",
    "rkm": "RoughKMeans",
    "pcm": "PossibilisticCMeans",
    "ecm": "EvidentialCMeans",
    "gk": "GustafsonKessel",
    "pfcm": "PossibilisticFuzzyCMeans",
    "gmm": "GaussianMixture",
    "gath_geva": "GathGeva",
}
# Algorithms that optimize over pairwise dissimilarities, without passes or mean centres.
PAIRWISE = {"medoids": "KMedoids", "evclus": "Evclus"}
BUILT_IN = ALGORITHMS | PAIRWISE | {"spectral": "Spectral"}

# The names in `__init__.pyi` are imported on first use, so that `import softclust` and `softclust --help` are instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
