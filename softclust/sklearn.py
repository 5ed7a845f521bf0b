"""scikit-learn estimators, one for each algorithm. Requires the extra `softclust[sklearn]`.

Each takes `n_clusters`, `random_state` and the keywords of its function. After `fit` it has
`cluster_centers_`, `labels_`, `partition_`, `inertia_`, `n_iter_`, and the whole Dataset as `fit_`.
"""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

import softclust

from .data.interchange import has_var_names, to_pandas
from .fitting.prediction import evaluate_fit_objective, predict_outputs
from .fitting.settings import AFFINITY, PRECOMPUTED, Auto, Metric, is_relational

__all__ = [
    "Evclus",
    "EvidentialCMeans",
    "FuzzyCMeans",
    "GathGeva",
    "GaussianMixture",
    "GustafsonKessel",
    "KMeans",
    "KMedoids",
    "PossibilisticCMeans",
    "PossibilisticFuzzyCMeans",
    "RoughKMeans",
    "Spectral",
]
_ESTIMATOR_DTYPES = [np.float64, np.float32]


class _Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    _algorithm: ClassVar[str]
    metric: Metric

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store the arguments of `__init__` as attributes of the same names, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None, **constraints: Any) -> Self:
        """Fit to `X`. `constraints` are further keywords of the algorithm, such as `known` or `must_link`."""
        original_input, X = X, self._validate_input(X, reset=True)
        if (
            constraints
            and isinstance(original_input, pd.DataFrame)
            and isinstance(X, np.ndarray)
            and not self._is_precomputed
        ):
            # Constraints refer to objects by the DataFrame's index, which validation has dropped.
            X = xr.DataArray(X, {"object": original_input.index.to_flat_index()}, ("object", "feature"))
        sample_count, keywords = _count_samples(X), self.get_params() | constraints
        k, random_state = keywords.pop("n_clusters"), keywords.pop("random_state")
        if isinstance(k, int) and sample_count < k:
            raise ValueError(f"n_samples={sample_count} should be at least n_clusters={k}")
        is_numeric_table = isinstance(X, pd.DataFrame) and all(dtype.kind in "biuf" for dtype in X.dtypes)
        if is_numeric_table and keywords["categorical"] is False and not self._is_precomputed:
            keywords["features"] = X.columns  # In scikit-learn every numeric column is a feature, whatever its name.
        seed = (
            random_state
            if isinstance(random_state, int | np.integer)
            else check_random_state(random_state).randint(2**31 - 1)
        )
        weights = _validate_sample_weight(sample_weight, sample_count)
        self.fit_: xr.Dataset = getattr(softclust, self._algorithm)(X, k, seed=seed, weights=weights, **keywords)
        variables = self.fit_.variables
        self.cluster_centers_, self.partition_ = variables["centers"].values, variables["partition"].values
        self.labels_ = _get_integer_labels(self.fit_).copy()
        self.inertia_, self.n_iter_ = float(variables["objective"].values), int(variables["n_iter"].values)
        self._n_features_out = len(self.cluster_centers_)
        return self

    def _validate_input(self, X: Any, reset: bool) -> Any:
        """Validate `X`. Keep a DataFrame with named columns, which may differ in unit or be categorical."""
        if has_var_names(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        table = to_pandas(X)
        if isinstance(table, pd.DataFrame) and all(isinstance(name, str) for name in table.columns):
            return validate_data(self, table, reset=reset, skip_check_array=True)
        if is_relational(self.metric) and not self._is_precomputed:  # The objects may be series or of any other type.
            return table
        # The algorithms check for infinite values themselves, and faster.
        return validate_data(
            self, X, dtype=_ESTIMATOR_DTYPES, reset=reset, accept_sparse="csr", ensure_all_finite=False
        )

    @property
    def _is_precomputed(self) -> bool:
        return self.metric in (PRECOMPUTED, AFFINITY)

    @property
    def _callable_metric(self) -> Metric:
        return self.metric if callable(self.metric) else None

    def _predict_dataset(self, X: Any, only_labels: bool = False) -> xr.Dataset:
        check_is_fitted(self)
        return predict_outputs(
            self.fit_, self._validate_input(X, reset=False), only_labels=only_labels, metric=self._callable_metric
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return each object's cluster label, or -1 for an outlier or an excluded object."""
        return _get_integer_labels(self._predict_dataset(X, only_labels=True))

    def transform(self, X: Any) -> np.ndarray:
        """Return each object's degree in each cluster: its membership, typicality, upper bound or plausibility."""
        return softclust.to_possibilistic(self._predict_dataset(X)).values

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the pignistic probabilities, which for a fuzzy partition are its memberships."""
        return softclust.pignistic(self._predict_dataset(X)).values

    @available_if(lambda self: self._algorithm != "spectral")  # Its cut is defined only on the fitted graph.
    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the objective on `X`, negated so that higher is better."""
        check_is_fitted(self)
        X = self._validate_input(X, reset=False)
        return -evaluate_fit_objective(
            self.fit_, X, _validate_sample_weight(sample_weight, _count_samples(X)), self._callable_metric
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.pairwise = self._is_precomputed
        return tags


def _count_samples(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _validate_sample_weight(sample_weight: ArrayLike | None, sample_count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    raw_weights = np.full(sample_count, sample_weight) if isinstance(sample_weight, int | float) else sample_weight
    weights = check_array(raw_weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if not weights.any():
        raise ValueError("sample_weight must have at least one weight that is not zero")
    return weights


def _get_integer_labels(result: xr.Dataset) -> np.ndarray:
    labels = result.variables["labels"].values
    return np.nan_to_num(labels, nan=-1).astype(np.int64) if labels.dtype.kind == "f" else labels


class KMeans(_Estimator):
    """`softclust.kmeans` as an estimator. See that function for the parameters."""

    _algorithm = "kmeans"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-4,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class FuzzyCMeans(_Estimator):
    """`softclust.fcm` as an estimator. See that function for the parameters."""

    _algorithm = "fcm"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        m: float | Auto = "auto",
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-6,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class RoughKMeans(_Estimator):
    """`softclust.rkm` as an estimator. See that function for the parameters."""

    _algorithm = "rkm"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        threshold: float | Auto = "auto",
        lower_weight: float = 0.7,
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-4,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class PossibilisticCMeans(_Estimator):
    """`softclust.pcm` as an estimator. See that function for the parameters."""

    _algorithm = "pcm"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        m: float | Auto = "auto",
        gamma: Any = "auto",
        exclusive: bool | Auto = "auto",
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-6,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class EvidentialCMeans(_Estimator):
    """`softclust.ecm` as an estimator. See that function for the parameters."""

    _algorithm = "ecm"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        m: float | Auto = "auto",
        alpha: float | Auto = "auto",
        delta: float | Auto = "auto",
        subsets: str | Sequence[Any] = "auto",
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-6,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class GustafsonKessel(_Estimator):
    """`softclust.gk` as an estimator. See that function for the parameters."""

    _algorithm = "gk"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        m: float | Auto = "auto",
        shrinkage: float | Auto = "auto",
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-6,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class GaussianMixture(_Estimator):
    """`softclust.gmm` as an estimator. See that function for the parameters."""

    _algorithm = "gmm"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        covariance: Literal["full", "tied", "diagonal", "spherical"] = "full",
        shrinkage: float | Auto = "auto",
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-6,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class GathGeva(_Estimator):
    """`softclust.gath_geva` as an estimator. See that function for the parameters."""

    _algorithm = "gath_geva"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        m: float = 2.0,
        shrinkage: float | Auto = "auto",
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-6,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class PossibilisticFuzzyCMeans(_Estimator):
    """`softclust.pfcm` as an estimator. See that function for the parameters."""

    _algorithm = "pfcm"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        m: float | Auto = "auto",
        eta: float = 2,
        a: float = 1,
        b: float = 1,
        gamma: Any = "auto",
        exclusive: bool | Auto = "auto",
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-6,
        max_iter: int = 500,
        accelerate: bool = True,
        history: bool = False,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class KMedoids(_Estimator):
    """`softclust.medoids` as an estimator. See that function for the parameters."""

    _algorithm = "medoids"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        m: float | Auto = "auto",
        init: Any = "k-means++",
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        max_iter: int = 500,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class Evclus(_Estimator):
    """`softclust.evclus` as an estimator. See that function for the parameters."""

    _algorithm = "evclus"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        d0: float | Auto = "auto",
        subsets: str | Sequence[Any] = "simple",
        partners: int | Literal["auto", "all"] = "auto",
        init: Any = "k-means++",
        effort: Literal["full", "quick"] = "full",
        tol: float = 1e-4,
        max_iter: int = 500,
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        metric: Metric = None,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())


class Spectral(_Estimator):
    """`softclust.spectral` as an estimator. See that function for the parameters."""

    _algorithm = "spectral"

    def __init__(
        self,
        n_clusters: int | Auto = 3,
        *,
        n_neighbors: int | Auto = "auto",
        graph: Literal["neighbors", "tree"] = "neighbors",
        m: float | Auto = "auto",
        metric: Metric = None,
        n_init: int | Auto = "auto",
        effort: Literal["full", "quick"] = "full",
        feature_weights: Any = None,
        standardize: bool | Auto = "auto",
        missing: Literal["keep", "drop"] = "keep",
        categorical: bool | Sequence[Hashable] = False,
        progress: bool | Auto = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())
