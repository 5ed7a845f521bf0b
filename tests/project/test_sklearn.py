import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import softclust as sc
from softclust import sklearn


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sc.ALGORITHMS.values())
def test_estimator_passes_sklearn_checks(name):
    reason = "the check assumes that an estimator with predict_proba is a 4-class classifier"
    expected = dict.fromkeys(["check_estimator_sparse_array", "check_estimator_sparse_matrix"], reason)
    results = check_estimator(getattr(sklearn, name)(), expected_failed_checks=expected, on_fail=None)
    assert len(results) > 40 and not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


def test_pickled_pipeline_matches_function(algorithm, iris_values):
    estimator = getattr(sklearn, sc.ALGORITHMS[algorithm.__name__])(n_clusters=3, random_state=4)
    pipeline = pickle.loads(pickle.dumps(clone(make_pipeline(StandardScaler(), estimator)).fit(iris_values)))
    fit = algorithm(StandardScaler().fit_transform(iris_values), 3, seed=4)
    np.testing.assert_array_equal(pipeline.predict(iris_values), fit.labels.fillna(-1))
    np.testing.assert_allclose(pipeline.predict_proba(iris_values), sc.pignistic(fit))


def test_estimator_accepts_missing_values_categories_and_sparse_matrices(algorithm):
    estimator = getattr(sklearn, sc.ALGORITHMS[algorithm.__name__])
    wine = sc.datasets.wine()
    table = wine.features[:, [0, 6, 12]].to_pandas()
    table.iloc[::9, 1] = np.nan
    assert_allclose(estimator().fit(table).partition_, algorithm(table, 3).partition)
    table["vat"] = np.where(np.arange(178) < 60, "oak", "steel")
    model, fit = estimator(categorical=True).fit(table), algorithm(table, 3, categorical=True)
    assert_array_equal(model.predict(table), fit.labels)
    assert model.score(table) == pytest.approx(-float(fit.objective))
    with pytest.warns(sc.LeftOutWarning, match="'vat'"):
        estimator().fit(table)
    x = np.maximum(sc.datasets.iris().features.values - 2, 0)
    assert_allclose(estimator().fit(csr_array(x)).predict_proba(x), estimator().fit(x).predict_proba(x), atol=1e-4)


def test_grid_search_selects_n_clusters_by_score(iris_values):
    search = GridSearchCV(sklearn.KMeans(), {"n_clusters": [1, 3]}, cv=KFold(3, shuffle=True, random_state=0))
    assert search.fit(iris_values).best_params_ == {"n_clusters": 3}


def test_spectral_estimator_matches_function_and_fcm_accepts_known_labels(iris, iris_values):
    model = clone(sklearn.Spectral()).fit(iris_values)
    assert_allclose(model.predict_proba(iris_values), sc.spectral(iris_values, 3).partition)
    assert not hasattr(model, "score")
    known = np.where(np.arange(150) % 10 == 0, iris.labels, None)
    semi_supervised = sklearn.FuzzyCMeans().fit(iris_values, known=known)
    assert (semi_supervised.predict(iris_values) == iris.labels).mean() > 0.85 and semi_supervised.labels_[
        0
    ] == iris.labels[0]


def test_estimator_aligns_known_labels_by_dataframe_index(iris, iris_values):
    table, known = pd.DataFrame(iris_values).sample(frac=1, random_state=0), pd.Series(iris.labels.values)[::10]
    labels = pd.Series(sklearn.KMeans().fit(table, known=known).labels_, table.index)
    assert labels[known.index].tolist() == known.tolist()
