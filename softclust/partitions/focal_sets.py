"""The labels of a credal partition's subsets, such as `{0,2}` or `{setosa,"b,c"}`.

A label contains its clusters' names, so it stays valid after any selection and in any file format. A name is written
as a JSON value unless it is a string that is unambiguous without quotes.
"""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_SUBSET_TOKEN_PATTERN = re.compile(r'\s*("(?:[^"\\]|\\.)*"|[^,]+)')
_UNQUOTED_NAME_PATTERN = re.compile(r'[^,{}"\s]([^,{}"]*[^,{}"\s])?')


def _parse_cluster_token(token: str) -> str | int | float:
    try:
        value = json.loads(token)
    except ValueError:
        return token
    return value if isinstance(value, str | int | float) else token


def _format_cluster_token(name: object) -> str:
    if type(name) is int:
        return str(name)
    if not isinstance(name, int | float):
        name = str(name)
        if _UNQUOTED_NAME_PATTERN.fullmatch(name) and _parse_cluster_token(name) == name:
            return name
    return json.dumps(name, ensure_ascii=False)


def format_subset_label(clusters: Iterable[object]) -> str:
    return "{" + ",".join(map(_format_cluster_token, clusters)) + "}"


def parse_subset_label(text: object) -> list[Any]:
    if not (isinstance(text, str) and text.startswith("{") and text.endswith("}")):
        raise ValueError(f"a subset is named like '{{}}' or '{{0,2}}', got {text!r}")
    return [_parse_cluster_token(token.strip()) for token in _SUBSET_TOKEN_PATTERN.findall(text[1:-1].strip())]


def format_subset_labels(subset_matrix: np.ndarray, clusters: Sequence[object]) -> list[str]:
    return [format_subset_label(clusters[j] for j in np.flatnonzero(row).tolist()) for row in subset_matrix]


@functools.lru_cache(64)
def _build_subset_matrix(subset_labels: tuple[str, ...]) -> tuple[np.ndarray, list[Any]]:
    subsets = [parse_subset_label(text) for text in subset_labels]
    names = list(dict.fromkeys(name for subset in sorted(subsets, key=len, reverse=True) for name in subset))
    if len(names) > max(map(len, subsets)):  # No subset contains all clusters and so defines their order.
        names = list(dict.fromkeys(name for subset in sorted(subsets, key=len) for name in subset))
        names = names if any(isinstance(name, str) for name in names) else sorted(names)
    index_by_name = {name: j for j, name in enumerate(names)}
    subset_matrix = np.zeros((len(subsets), len(names)), bool)
    for row, subset in zip(subset_matrix, subsets, strict=True):
        row[[index_by_name[name] for name in subset]] = True
    if len({frozenset(subset) for subset in subsets}) < len(subsets):
        raise ValueError("a credal partition names the same subset twice")
    subset_matrix.flags.writeable = False
    return subset_matrix, names


def parse_subset_matrix(subset_labels: Iterable[Any]) -> tuple[np.ndarray, list[Any]]:
    """Return the boolean incidence matrix (subsets × clusters) of `subset_labels`, and the clusters' names."""
    return _build_subset_matrix(tuple(subset_labels))
