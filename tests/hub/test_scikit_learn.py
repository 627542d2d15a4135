"""scikit-learn's models at their default sizes, fitted to its own small data sets."""

import numpy as np
import onnx
import pytest
from harness import assert_close, onnx_runtime
from skl2onnx import to_onnx
from sklearn import (
    cluster,
    datasets,
    decomposition,
    ensemble,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
)
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn", "ignore:::skl2onnx")


def scaled(estimator):
    return make_pipeline(preprocessing.StandardScaler(), estimator)


DIGITS, WINE, DIABETES = datasets.load_digits, datasets.load_wine, datasets.load_diabetes
MODELS = {
    "logistic": (scaled(linear_model.LogisticRegression()), DIGITS),
    "svc": (svm.SVC(probability=True, random_state=0), DIGITS),
    "forest": (ensemble.RandomForestClassifier(random_state=0), DIGITS),
    "boosting": (ensemble.GradientBoostingRegressor(random_state=0), DIABETES),
    "adaboost": (ensemble.AdaBoostClassifier(random_state=0), WINE),
    "network": (scaled(neural_network.MLPClassifier(max_iter=50, random_state=0)), DIGITS),
    "neighbours": (scaled(neighbors.KNeighborsClassifier()), WINE),
    "bayes": (naive_bayes.GaussianNB(), WINE),
    "clusters": (make_pipeline(decomposition.PCA(8), cluster.KMeans(random_state=0)), DIGITS),
}


@pytest.mark.parametrize("name", MODELS)
def test_estimator_matches_at_two_sizes(tmp_path, compiled, name):
    estimator, load = MODELS[name]
    features, targets = load(return_X_y=True)
    features = np.float32(features)
    path = tmp_path / "model.onnx"
    onnx.save(to_onnx(estimator.fit(features[::2], targets[::2]), features[:1]), path)
    session = compiled(path)
    for unseen in (features[1:2], features[1::2]):
        expected = [
            np.float32([list(row.values()) for row in each]) if isinstance(each, list) else each
            for each in onnx_runtime(path, unseen)
        ]
        assert_close(list(session.run({"X": unseen}).values()), expected)
