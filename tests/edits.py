"""Common xarray operations that users apply to a fit or a partition."""

import numpy as np


def _make_variable_edit(name, function):
    return lambda fit: fit.assign({name: function(fit[name])})


def _make_float_edit(function):
    return lambda fit: fit.assign({name: function(v) for name, v in fit.data_vars.items() if v.dtype.kind == "f"})


def _make_reversal_edit(dim):
    return lambda x: x.isel({dim: slice(None, None, -1)}, missing_dims="ignore")


# These edits change only the representation, so every function must return an equivalent result.
EQUIVALENT_EDITS = {
    **{
        f"reverse {dim}": _make_reversal_edit(dim)
        for dim in ("object", "cluster", "subset", "bound", "feature", "feature_row")
    },
    "sort features": lambda x: x.sortby("feature") if "feature" in x.dims else x,
    "sort subsets": lambda x: x.sortby("subset") if "subset" in x.dims else x,
    "transpose": lambda x: x.transpose(),
    "copy": lambda x: x.copy(deep=True),
    "chunk": lambda x: x.chunk(object=25),
    "drop attributes": lambda x: x.drop_attrs(),
    "add a scalar coordinate": lambda x: x.assign_coords(site="north"),
}
EQUIVALENT_FIT_EDITS = {
    "float32": _make_float_edit(lambda v: v.astype("f4")),
    "big-endian": _make_float_edit(lambda v: v.astype(">f8")),
    "read-only": lambda fit: fit.assign(centers=fit.centers.copy(data=np.broadcast_to(fit.centers, fit.centers.shape))),
    "add a variable": lambda fit: fit.assign(owner="me"),
}

# These edits may change the result or cause a ValueError.
DESTRUCTIVE_EDITS = {
    **{f"cut {dim}": lambda x, d=dim: x.isel({d: slice(1, None)}) for dim in ("object", "cluster", "subset", "bound")},
    **{f"empty {dim}": lambda x, d=dim: x.isel({d: slice(0)}) for dim in ("object", "cluster", "subset", "feature")},
    **{f"select {dim}": lambda x, d=dim: x.isel({d: 0}) for dim in ("object", "cluster", "subset", "bound", "feature")},
    **{f"repeat {dim}": lambda x, d=dim: x.isel({d: [0, 0, 1]}) for dim in ("cluster", "subset", "feature")},
    **{f"drop index {dim}": lambda x, d=dim: x.drop_vars(d) for dim in ("object", "cluster", "subset", "feature")},
    **{f"rename {dim}": lambda x, d=dim: x.rename({d: "other"}) for dim in ("cluster", "subset", "feature_row")},
    "cut feature": lambda x: x.isel(feature=[0, 1]),
    "cut feature_row": lambda x: x.isel(feature_row=[0, 1]),
    "1-based clusters": lambda x: x.assign_coords(cluster=np.arange(x.sizes["cluster"]) + 1),
    "name clusters": lambda x: x.assign_coords(cluster=list("abcd")[: x.sizes["cluster"]]),
    "add a cluster": lambda x: x.reindex(cluster=range(4)),
    "add a cluster of zeros": lambda x: x.reindex(cluster=range(4), fill_value=0),
    "add a dimension": lambda x: x.expand_dims(run=2),
    "mask objects": lambda x: x.where(x.object > "f5"),
    **{
        f"{operation} {name}": _make_variable_edit(name, function)
        for name in ("centers", "partition", "gamma", "covariances", "feature_scale", "feature_offset", "m", "spread")
        for operation, function in {
            "mask": lambda v: v.where(v < v.mean()),
            "infinite": lambda v: v.where(v < v.mean(), np.inf),
            "negate": lambda v: -v,
            "zero": lambda v: v * 0,
            "inflate": lambda v: v * 1e200,
            "round": lambda v: v.round().astype(int),
            "stringify": lambda v: v.astype(str),
            "average": lambda v: v.mean(),
        }.items()
    },
    **{
        f"drop {name}": lambda fit, n=name: fit.drop_vars(n)
        for name in ("partition", "labels", "objective", "algorithm", "m", "k", "spread", "cardinality", "gamma")
    },
    **{
        f"set algorithm {name}": lambda fit, n=name: fit.assign(algorithm=n)
        for name in ("fcm", "gk", "ecm", "pcm", "os")
    },
}
