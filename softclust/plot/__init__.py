"""Plots of partitions and scores. Each function returns the Axes that it drew on, or the first of its panels."""

from .diagnostics import convergence, silhouette, validity
from .member_profiles import profiles
from .partitions import memberships, partition
from .prototypes import centers
from .studies import scores
from .tables import contingency
from .vat import vat

__all__ = [
    "centers",
    "contingency",
    "convergence",
    "memberships",
    "partition",
    "profiles",
    "scores",
    "silhouette",
    "validity",
    "vat",
]
