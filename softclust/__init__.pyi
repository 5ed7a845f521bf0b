# The public names. Editors and type checkers read this file, and so does `__init__.py`, to import each on first use.

from . import datasets, plot
from .algorithms.ecm import ecm
from .algorithms.evclus import evclus
from .algorithms.fcm import fcm
from .algorithms.gath_geva import gath_geva
from .algorithms.gk import gk
from .algorithms.gmm import gmm
from .algorithms.kmeans import kmeans
from .algorithms.medoids import medoids
from .algorithms.pcm import pcm
from .algorithms.pfcm import pfcm
from .algorithms.rkm import rkm
from .algorithms.spectral import spectral
from .analysis.active_learning import what_to_ask
from .analysis.describe import describe
from .analysis.matching import match
from .analysis.silhouette import silhouette
from .analysis.validity import validity
from .backends.block import Block
from .comparison.compare import compare
from .comparison.contingency import contingency
from .comparison.credal import credal_rand
from .comparison.information import nmi, variation_of_information
from .comparison.matching import consensus
from .comparison.pair_counts import adjusted_rand, jaccard, rand
from .comparison.sparsity import qf, qf_continuous
from .comparison.transfer import transfer_distance, transfer_similarity
from .conformance import check_method
from .fitting.method import Method
from .fitting.prediction import predict
from .io.reading import read
from .io.storage import load, save
from .metrics.registry import dissimilarity
from .optimize.problem import Problem
from .optimize.state import Unitless
from .partitions.conversions import (
    belief,
    margin,
    pignistic,
    plausibility,
    to_credal,
    to_fuzzy,
    to_hard,
    to_possibilistic,
    to_rough,
)
from .partitions.frames import cores, to_frame
from .partitions.labels import rename
from .partitions.validation import kind, partition
from .selection.choose_algorithm import cluster
from .selection.choose_k import choose_k
from .selection.stability import stability
from .selection.sweep import sweep
from .utils.validation import ConvergenceWarning, LeftOutWarning, NoClustersWarning, TooLargeError

__version__: str
ALGORITHMS: dict[str, str]
PAIRWISE: dict[str, str]
BUILT_IN: dict[str, str]
__all__ = [
    "Block",
    "ConvergenceWarning",
    "LeftOutWarning",
    "Method",
    "Unitless",
    "NoClustersWarning",
    "Problem",
    "TooLargeError",
    "adjusted_rand",
    "belief",
    "check_method",
    "choose_k",
    "cluster",
    "compare",
    "consensus",
    "contingency",
    "cores",
    "credal_rand",
    "datasets",
    "describe",
    "dissimilarity",
    "ecm",
    "evclus",
    "fcm",
    "gath_geva",
    "gk",
    "gmm",
    "jaccard",
    "kind",
    "kmeans",
    "load",
    "margin",
    "match",
    "medoids",
    "nmi",
    "partition",
    "pcm",
    "pfcm",
    "pignistic",
    "plausibility",
    "plot",
    "predict",
    "qf",
    "qf_continuous",
    "rand",
    "read",
    "rename",
    "rkm",
    "save",
    "silhouette",
    "spectral",
    "stability",
    "sweep",
    "to_credal",
    "to_frame",
    "to_fuzzy",
    "to_hard",
    "to_possibilistic",
    "to_rough",
    "transfer_distance",
    "transfer_similarity",
    "validity",
    "variation_of_information",
    "what_to_ask",
]
