"""The physical units of features: recording them, and checking new data against those of a fit."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from .table import Axis

if TYPE_CHECKING:
    import pint

UNITS = "feature_units"  # The coordinate with the unit of each feature.

# UDUNITS syntax, which CF files use, rewritten for Pint.
_UDUNITS_SUBSTITUTIONS = (
    (r"(?i)(?:\bdeg(?:rees?)?|°)[ _]*(?:c|celsius)\b", "degC"),
    (r"(?i)(?:\bdeg(?:rees?)?|°)[ _]*(?:f|fahrenheit)\b", "degF"),
    (r"(?i)(?:\bdeg(?:rees?)?|°)[ _]*(?:k|kelvin)\b", "K"),
    (r"(?i)\bdegrees?_?(?:n|north|e|east)\b", "degree"),
    (r"\bmb\b", "mbar"),  # Pint reads "mb" as millibarn.
    (r"(?<=[A-Za-z])(?<!\d[eE])(-?\d+)", r"**\1"),  # "m s-1", but not "1e-3"
    (r"\.(?=[A-Za-z])", " "),  # "m.s-1"
)


def get_units_attribute(variable: xr.Variable) -> str:
    """Return `attrs["units"]`, or "" if there is no single unit. rioxarray stores a tuple with one item per band."""
    units = set(np.ravel(variable.attrs.get("units", "")).tolist())
    return str(units.pop() or "") if len(units) == 1 else ""


def assign_units(features: Axis, units: Sequence[str]) -> Axis:
    """Record `units`, which has one item, or one for each index of the first dimension of `features`."""
    if not any(units) or (features.coords is not None and UNITS in features.coords):
        return features
    if not features.dims:
        return replace(features, attrs={"units": units[0]})
    values = np.broadcast_to(np.array(units, object), features.shape[:1]).copy()
    return replace(features, coords=(features.coords or xr.Coordinates()).assign({UNITS: (features.dims[0], values)}))


def get_units(features: Axis) -> list[str] | None:
    """Return the unit of each feature, flattened, or None if no unit is recorded."""
    if features.coords is None or UNITS not in features.coords:
        return [features.attrs["units"]] if "units" in features.attrs else None
    sizes = dict(zip(features.dims, features.shape, strict=True))
    return list(map(str, features.coords.variables[UNITS].set_dims(sizes).values.ravel()))


@functools.cache
def _create_unit_registry() -> "pint.UnitRegistry":
    import pint  # Slow, and needed only for units that are spelled differently.

    return pint.UnitRegistry()


@functools.cache
def _is_same_unit(first: str, second: str) -> bool:
    """Whether two strings denote one unit, such as "m s-1" and "m/s", or "hPa" and "mbar"."""
    texts = [re.sub(r"[A-Za-z]{5,}", lambda word: word[0].lower(), text.strip()) for text in (first, second)]
    for pattern, replacement in _UDUNITS_SUBSTITUTIONS:
        texts = [re.sub(pattern, replacement, text) for text in texts]
    if texts[0] == texts[1]:
        return True
    registry, test_values = (
        _create_unit_registry(),
        np.array([1.0, 2.0]),
    )  # Two values detect both an offset and a factor.
    try:
        converted = registry.Quantity(test_values, texts[0]).m_as(texts[1])
    except Exception:  # Pint's parser raises many types. Incompatible and unknown units, such as "psu", end here.
        return first.casefold().split() == second.casefold().split()
    return bool(np.allclose(converted, test_values, rtol=1e-9, atol=0))


def validate_units(features: Axis, fitted_features: Axis) -> None:
    """Raise a ValueError if a feature has a unit on both axes, and the two are not equivalent."""
    units, fitted_units = get_units(features), get_units(fitted_features)
    if units is None or fitted_units is None:
        return
    for index, (unit, fitted_unit) in enumerate(zip(units, fitted_units, strict=True)):
        # Fits stored by 0.2.0 contain the repr of rioxarray's tuple, which is not a unit.
        is_known = unit and fitted_unit and not fitted_unit.startswith(("('", "(None"))
        if is_known and unit != fitted_unit and not _is_same_unit(unit, fitted_unit):
            subject = f"feature {fitted_features.get_label(index)!r}" if fitted_features.dims else "the feature"
            raise ValueError(
                f"{subject} has units {unit!r} in the data, but {fitted_unit!r} in the fit; "
                f"convert the data to {fitted_unit!r} and update its 'units' attribute"
            )
