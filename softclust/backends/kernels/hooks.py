"""The hooks that an algorithm supplies to the compiled passes: a membership rule, a centre update and optional steps.

`params` is the algorithm's vector of constants. `model` contains the k × p centres, then any other fitted state, then
the values that the prepare hook derives from them.
"""

from ...simd.jit import hook
from ...simd.memory import Doubles, Rows


@hook
def call_membership_hook(
    x: Rows, d: Rows, w: Rows, u: Rows, k: int, p: int, params: Doubles, model: Doubles, is_final: bool
) -> None:
    """Compute the weights `w` from a strip's features `x` and squared distances `d`.

    Every row of `w` is summed over the objects. The leading rows are also multiplied by each feature and summed, as
    moments, and the last row is the objective. `u` and `d` may be used as scratch. If `is_final`, the hook must write
    the result's columns to `u`, followed by the label, which is -1 for an outlier.

    `d` includes each object's cost offset, if any.
    A rule that reads `x` as well as `d` must support the strip layout of `mark_missing_values`.
    """


@hook
def call_statistics_hook(
    w: Rows, x: Rows, strip_count: int, k: int, p: int, params: Doubles, model: Doubles, scratch: Rows, moments: Doubles
) -> None:
    """Add the rule's statistics of `strip_count` strips to `moments`, instead of the products of weights and features.

    The strides of `w` and `x` between strips are the padded numbers of moments and of features. `scratch` has one more
    row per strip than `x`. A rule with this hook computes its own distances, so its membership hook receives no `d`.
    """


@hook
def call_update_hook(model: Doubles, totals: Doubles, moments: Doubles, k: int, p: int, params: Doubles) -> None:
    """Set `model` to the optimum for `totals` and `moments`. A row of `moments` has length `pad_size(p)`."""


@hook
def call_prepare_hook(model: Doubles, k: int, p: int, params: Doubles) -> None:
    """Derive the values that the membership hook needs from the fitted state."""


@hook
def call_relational_hook(model: Doubles, center_costs: Doubles, k: int, p: int, params: Doubles) -> None:
    """Recompute the values that the prepare hook derives from distances between centres, from k × k `center_costs`.

    It is called for dissimilarity data, where `model` does not determine those distances. The membership hook may then
    receive negative costs.
    """
