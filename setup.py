"""The list of packages. pyproject.toml, which holds all else, can find packages or list them, but not both."""

from setuptools import find_namespace_packages, setup

# softclust.samples is the folder data/, as `package-dir` says.
setup(packages=[*find_namespace_packages(include=["softclust", "softclust.*"]), "softclust.samples"])
