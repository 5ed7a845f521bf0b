"""The registry of comparison indices, and `compare`, which evaluates all that are defined for two partitions."""

import html
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from ..data.table import to_dims
from ..partitions.mixed import get_mixed_dims, map_over_mixed_batch
from ..utils.validation import validate_choice
from .batches import ComparisonGrid, evaluate_indices
from .credal import compute_credal_rand
from .defuzzification import HARDENED_SUFFIX, attach_tie_breaks, compute_hardened_index
from .information import compute_nmi, compute_variation_of_information
from .operands import ALL_KINDS, MEMBERSHIP_KINDS, UNIT_SUM_KINDS, OperandPair, drop_masked_objects
from .operators import PRODUCT_TNORM, Operator, get_operator_name
from .pair_counts import compute_pair_count_index
from .sparsity import compute_qf, compute_qf_continuous
from .transfer import compute_transfer_distance, compute_transfer_similarity

# The result of `compare`, which prints each index with its variant and its hardened value.

_HARDENED_NOTE = "hardened: the classical index, with each object wholly in the cluster of its largest degree"


def _format_index_value(score: xr.DataArray) -> str:
    error = score.coords.get(f"{score.name}_standard_error")
    return f"{float(score):z.6g}" + (f" ± {float(error):.1g}" if error is not None and error > 0 else "")


class Scores(xr.Dataset):
    """A Dataset that prints as a table if every index is a scalar."""

    __slots__ = ()

    def _is_single_pair(self) -> bool:
        return bool(self.data_vars) and not self.dims and all(score.dtype.kind == "f" for score in self.values())

    def _has_hardened(self) -> bool:
        return any(str(name).endswith(HARDENED_SUFFIX) for name in self)

    def _build_rows(self) -> list[list[str]]:
        rows = [["index", "value", "hardened", "variant"]]
        scores = {str(name): score for name, score in self.items()}
        for name in dict.fromkeys(name.removesuffix(HARDENED_SUFFIX) for name in scores):
            values = [
                _format_index_value(scores[key]) if key in scores else "" for key in (name, name + HARDENED_SUFFIX)
            ]
            rows.append([name, *values, str(scores[name].attrs.get("variant", "")) if name in scores else ""])
        nonempty_columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        return [list(row) for row in zip(*nonempty_columns, strict=True)]

    def _format_heading(self) -> str:
        """Format the scalar coordinates: the batch member and the number of objects compared."""
        return ", ".join(
            f"{name}: {coord.values}" for name, coord in self.coords.items() if not str(name).endswith("standard_error")
        )

    def format_table(self) -> str:
        """Format the indices of one pair of partitions as a text table."""
        rows = self._build_rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, _HARDENED_NOTE] if self._has_hardened() else lines)

    def __repr__(self) -> str:
        if self._is_single_pair():
            return f"{self._format_heading()}\n{self.format_table()}".lstrip()
        with xr.set_options(display_max_rows=max(len(self.variables), 12)):  # By default xarray truncates the list.
            return super().__repr__()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>" if self._is_single_pair() else super()._repr_html_()


# The function `compare`.

_PAIR_COUNT_OPTIONS = ("variant", "tnorm", "pairs")
# Fixed values for the options that have no effect on hard partitions.
_SOFT_ONLY_OPTIONS: dict[str, Any] = {"variant": "hullermeier", "tnorm": PRODUCT_TNORM}


class _ComparisonIndex(NamedTuple):
    function: Callable[..., Any]
    options: tuple[str, ...]
    kinds: tuple[str, ...]  # The kinds of partition for which it is defined.
    title: str  # The label in figures.
    variant: str  # A format string for the `variant` attribute on soft partitions, with options as fields.


# adjusted_rand precedes rand and jaccard, which reuse its cached sums.
_COMPARISON_INDICES = {
    "qf": _ComparisonIndex(
        partial(compute_qf, literal=False),
        ("sparsity", "aggregation", "implication", "tnorm"),
        MEMBERSHIP_KINDS,
        "QF",
        "soft, {sparsity}, {aggregation}, {implication}",
    ),
    "qf_continuous": _ComparisonIndex(
        compute_qf_continuous,
        ("sparsity", "aggregation"),
        MEMBERSHIP_KINDS,
        "continuous QF",
        "soft, {sparsity}, {aggregation}",
    ),
    "adjusted_rand": _ComparisonIndex(
        partial(compute_pair_count_index, "adjusted_rand"),
        _PAIR_COUNT_OPTIONS,
        MEMBERSHIP_KINDS,
        "adjusted Rand",
        "soft, {variant}",
    ),
    "rand": _ComparisonIndex(
        partial(compute_pair_count_index, "rand"), _PAIR_COUNT_OPTIONS, MEMBERSHIP_KINDS, "Rand", "soft, {variant}"
    ),
    "jaccard": _ComparisonIndex(
        partial(compute_pair_count_index, "jaccard"),
        _PAIR_COUNT_OPTIONS,
        MEMBERSHIP_KINDS,
        "Jaccard",
        "soft, {variant}",
    ),
    "transfer_distance": _ComparisonIndex(
        compute_transfer_distance, (), MEMBERSHIP_KINDS, "transfer distance", "soft, campello"
    ),
    "transfer_similarity": _ComparisonIndex(
        compute_transfer_similarity, (), UNIT_SUM_KINDS, "transfer similarity", "soft, campello"
    ),
    "nmi": _ComparisonIndex(compute_nmi, ("average",), MEMBERSHIP_KINDS, "NMI", "soft, {average}"),
    "variation_of_information": _ComparisonIndex(
        compute_variation_of_information, (), MEMBERSHIP_KINDS, "variation of information", "soft"
    ),
    "credal_rand": _ComparisonIndex(compute_credal_rand, ("pairs",), ALL_KINDS, "credal Rand", "soft, jousselme"),
}


def _apply_custom_index(index: Callable[[xr.DataArray, xr.DataArray], float], pair: OperandPair) -> float:
    u, v = drop_masked_objects(np.asarray(pair.u.values), np.asarray(pair.v.values))
    return float(index(pair.u.to_partition(u), pair.v.to_partition(v)))


def _build_hardened_index(index: _ComparisonIndex) -> tuple[Callable[..., Any], tuple[str, ...]]:
    """Return the function that computes `index` on hardened partitions, and the options that affect it."""
    fixed_options = {name: value for name, value in _SOFT_ONLY_OPTIONS.items() if name in index.options}
    return partial(compute_hardened_index, index.function, **fixed_options), tuple(
        name for name in index.options if name not in fixed_options
    )


def _build_score_attrs(
    index: _ComparisonIndex, score: xr.DataArray, is_soft: bool, options: dict[str, Any]
) -> dict[str, str]:
    """Return the `long_name` and `variant` attributes of `score`."""
    if not is_soft:
        return {"long_name": index.title, "variant": "classical"}
    option_labels = {
        name: f"by {name}" if name in score.dims else get_operator_name(options[name]) for name in index.options
    }
    variant = index.variant.format(**option_labels)
    if option_labels.get("tnorm", "product") != "product":
        variant += f", tnorm {option_labels['tnorm']}"
    # `long_name` appears in legends, so it includes only the pair-counting variant, which is easily confused.
    short_variant = (
        f"soft, {option_labels['variant']}" if "variant" in option_labels and "variant" not in score.dims else "soft"
    )
    return {"long_name": f"{index.title} ({short_variant})", "variant": variant}


def _is_index_defined(index: _ComparisonIndex, kinds: set[str], variant: str | Sequence[str]) -> bool:
    """Return whether the soft form of `index` is defined for partitions of these `kinds`."""
    requires_unit_sums = "variant" in index.options and "hullermeier" in np.ravel(variant)
    return kinds <= set(UNIT_SUM_KINDS if requires_unit_sums else index.kinds)


@map_over_mixed_batch
def _compare_partitions(
    u: Any,
    v: Any,
    indices: Any,
    hardened: bool | str,
    in_mixed_batch: bool,
    dim: str | Sequence[Hashable] | None,
    progress: bool | str,
    **options: Any,
) -> xr.Dataset:
    grid, custom_indices = ComparisonGrid(u, v, dim), {}
    names = list(_COMPARISON_INDICES)
    if indices is not None:
        index_list: Any = to_dims(indices)
        requested_names = {
            validate_choice("indices", name, _COMPARISON_INDICES) for name in index_list if not callable(name)
        }
        custom_indices = {
            get_operator_name(index): (partial(_apply_custom_index, index), ())
            for index in index_list
            if callable(index)
        }
        if len(custom_indices.keys() - requested_names) < sum(map(callable, index_list)):
            raise ValueError("indices must have different names; give each function its own __name__")
        names = [name for name in _COMPARISON_INDICES if name in requested_names]
    if all(any(side.kind != "hard" for side in sides) for sides in grid.operands):
        names.sort(key=lambda name: name == "qf")  # Between two soft partitions, qf is discontinuous at equality.

    # A hard member of a mixed batch gets the same variables as the soft ones, with which it is joined.
    is_soft = in_mixed_batch or grid.kinds != {"hard"}
    if hardened == "auto":
        hardened = is_soft and indices is None
    if hardened:
        attach_tie_breaks(grid, u, v, dim)
    # A requested index that has neither a soft nor a hardened value is evaluated, and raises its own error.
    requires_soft = indices is not None and not hardened
    selected = {}
    for name in names:
        if requires_soft or _is_index_defined(_COMPARISON_INDICES[name], grid.kinds, options["variant"]):
            selected[name] = _COMPARISON_INDICES[name].function, _COMPARISON_INDICES[name].options
        if hardened:
            selected[name + HARDENED_SUFFIX] = _build_hardened_index(_COMPARISON_INDICES[name])

    scores = evaluate_indices(grid, selected | custom_indices, progress, **options)
    for name in names:
        index = _COMPARISON_INDICES[name]
        if name in selected:
            scores.variables[name].attrs.update(_build_score_attrs(index, scores[name], is_soft, options))
        if name + HARDENED_SUFFIX in selected:
            scores.variables[name + HARDENED_SUFFIX].attrs.update(
                long_name=f"{index.title} (hardened)", variant="hardened"
            )
    return scores


def compare(
    u: Any,
    v: Any,
    *,
    indices: Operator | Sequence[Operator] | None = None,
    hardened: bool | Literal["auto"] = "auto",
    variant: str | Sequence[str] = "hullermeier",
    sparsity: Operator | Sequence[Operator] = "hoyer",
    aggregation: Operator | Sequence[Operator] = "mean",
    implication: Operator | Sequence[Operator] = "godel",
    tnorm: Operator | Sequence[Operator] = "product",
    average: str | Sequence[str] = "arithmetic",
    pairs: str = "auto",
    dim: str | Sequence[Hashable] | None = None,
    progress: bool | str = "auto",
) -> xr.Dataset:
    """The agreement of two partitions, by every index that is defined for their kinds.

    On a soft partition an index is a soft variant, which depends on the membership degrees. It is usually lower than
    the classical index of the labels, which scikit-learn computes. The classical index is returned as
    `<name>_hardened`, also where the soft variant is not defined for a kind. For two soft partitions `qf` is listed
    last, because it is discontinuous at equality.

    Parameters
    ----------
    u, v : labels, partition or fit
        In any form. Either may be a batch, such as a sweep.
    indices : list, optional
        The names of the indices to compute. It may also list functions `f(u, v)`, which get two single partitions
        as DataArrays, with the same objects and none masked, and return a number.
    hardened : bool or "auto"
        Whether to give each built-in index also with every object wholly in the cluster of its largest degree, or
        the first of equal ones. "auto" does so if a partition is soft, unless `indices` is given.
        A credal partition is hardened by its pignistic probabilities, with its outliers as one more cluster. A
        boundary object of a rough fit keeps the fit's label.
    variant : str or list
        As for `rand`. Here and below, a list adds a dimension: `["hullermeier", "anderson", "quere"]` gives all the
        baselines of QF's paper.
    sparsity, aggregation, implication, tnorm : str, function or list
        As for `qf`.
    average : str or list
        As for `nmi`.
    pairs : {"auto", "all"}
        As for `rand`.
    dim : str or tuple, optional
        The dimensions of the objects. Any others are a batch.
    progress : bool or "auto"
        Whether to show a progress bar. "auto" shows one if the work takes long.

    Returns
    -------
    xarray.Dataset
        Each index under its function's name, with the attributes `variant` and `long_name`. For one pair of
        partitions it prints as a table. The coordinate `n_objects` counts the objects compared, and a sampled index
        has a coordinate `<name>_standard_error`.

    Examples
    --------
    >>> import softclust as sc
    >>> memberships = [[0.9, 0.1], [0.7, 0.3], [0.2, 0.8], [0.4, 0.6]]
    >>> scores = sc.compare(["a", "a", "b", "b"], memberships)
    >>> scores[["rand", "rand_hardened"]]
    n_objects: 4
    index  value  hardened  variant
    rand   0.6    1         soft, hullermeier
    hardened: the classical index, with each object wholly in the cluster of its largest degree
    """
    scores = _compare_partitions(
        u,
        v,
        indices=indices,
        hardened=validate_choice("hardened", hardened, ("auto", True, False)),
        in_mixed_batch=bool(get_mixed_dims(u) or get_mixed_dims(v)),
        dim=dim,
        progress=progress,
        variant=variant,
        average=average,
        pairs=pairs,
        sparsity=sparsity,
        aggregation=aggregation,
        implication=implication,
        tnorm=tnorm,
    )
    return Scores(scores.data_vars, scores.coords)
