"""The attributes by which a variable refers to other variables in the CF conventions (cfconventions.org)."""

import re
from collections.abc import Hashable, Mapping

import xarray as xr

_FLAG_ATTRIBUTES = {"flag_values", "flag_masks", "flag_meanings"}


def _get_attribute(variable: xr.Variable | xr.DataArray | xr.Dataset, name: str) -> str:
    """Read `name` from attrs or from the encoding, where xarray moves it with `decode_coords="all"`."""
    return str(variable.attrs.get(name, variable.encoding.get(name, "")))


def parse_grid_mappings(variable: xr.Variable | xr.DataArray | xr.Dataset) -> list[str]:
    """Return the variable names in `grid_mapping`, which is "crs" or, in the extended form, "crs: x y wgs84: lat lon".

    A mapping that applies to the variable's own dimensions comes first.
    """
    text = _get_attribute(variable, "grid_mapping")
    if ":" not in text:
        return [text] if text else []
    _, *fields = re.split(r"([^\s:]+)\s*:", text)
    coordinates = dict(zip(fields[::2], fields[1::2], strict=True))
    return sorted(coordinates, key=lambda name: not set(coordinates[name].split()) <= set(variable.dims))


def find_coordinate_metadata(variables: Mapping[Hashable, xr.Variable]) -> set[Hashable]:
    """Return the names of the grid mappings and cell bounds among `variables`."""
    names: set[Hashable] = set()
    for variable in variables.values():
        names.update(parse_grid_mappings(variable))
        names.update(_get_attribute(variable, attribute) for attribute in ("bounds", "climatology"))
    return names & variables.keys()


def find_ancillary_variables(variables: Mapping[Hashable, xr.Variable]) -> set[Hashable]:
    """Return the names of the flags, ancillary variables and cell measures among `variables`."""
    names: set[Hashable] = set()
    for name, variable in variables.items():
        if _FLAG_ATTRIBUTES & variable.attrs.keys():
            names.add(name)
        names.update(_get_attribute(variable, "ancillary_variables").split())
        names.update(re.findall(r":\s*(\S+)", _get_attribute(variable, "cell_measures")))  # "area: cell_area"
    return names & variables.keys()
