"""scikit-learn's models as skl2onnx writes them, against ONNX Runtime."""

import numpy as np
import pytest
from harness import Pack, Refused, assert_close, model, node, onnx_runtime, sample
from onnx import helper
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, neural_network, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn", "ignore:::skl2onnx")

FEATURES, UNSEEN = sample(90, 5), sample(40, 5)
SIGNAL = FEATURES[:, 0] + FEATURES[:, 1] * FEATURES[:, 2]
FEW = {"n_estimators": 5, "random_state": 0}

CLASSIFIERS = {
    "logistic": lambda: make_pipeline(
        preprocessing.StandardScaler(), linear_model.LogisticRegression()
    ),
    "linear-svc": svm.LinearSVC,
    "svc": svm.SVC,
    "svc-probability": lambda: svm.SVC(kernel="poly", coef0=1, probability=True, random_state=0),
    "tree": lambda: tree.DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(**FEW),
    "boosting": lambda: ensemble.GradientBoostingClassifier(**FEW),
    "network": lambda: neural_network.MLPClassifier([6], max_iter=20, random_state=0),
}
OTHERS = {
    "ridge": linear_model.Ridge,
    "svr": lambda: svm.SVR(kernel="sigmoid"),
    "one-class": svm.OneClassSVM,
    "forest": lambda: ensemble.ExtraTreesRegressor(**FEW),
    "boosting": lambda: ensemble.GradientBoostingRegressor(**FEW),
    "isolation": lambda: ensemble.IsolationForest(n_estimators=2, random_state=0),
    "features": lambda: make_pipeline(preprocessing.Normalizer(), preprocessing.Binarizer()),
}


def check(folder, estimator, targets, features=FEATURES, unseen=UNSEEN):
    opsets = {"": 18, "ai.onnx.ml": 3}
    source = to_onnx(estimator.fit(features, targets), features[:1], target_opset=opsets)
    expected = [
        np.float32([list(row.values()) for row in output]) if isinstance(output, list) else output
        for output in onnx_runtime(source, unseen)
    ]
    assert_close(Pack(folder, source).run(unseen), expected)


@pytest.mark.parametrize("edges", [[0], [-1, 0, 1]], ids=["two", "four"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_gives_the_same_labels_and_scores(tmp_path, name, edges):
    check(tmp_path, CLASSIFIERS[name](), np.digitize(SIGNAL, edges) * 3 + 1)


@pytest.mark.parametrize("name", OTHERS)
def test_other_model_gives_the_same_values(tmp_path, name):
    check(tmp_path, OTHERS[name](), SIGNAL)


def test_missing_values_are_filled_in(tmp_path):
    features, unseen = (np.where(x > 1, np.nan, x) for x in (FEATURES, UNSEEN))
    check(tmp_path, make_pipeline(impute.SimpleImputer(), svm.SVR()), SIGNAL, features, unseen)


def test_categories_become_columns(tmp_path):
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
    check(tmp_path, encoder, None, np.int64(FEATURES), np.int64(UNSEEN * 2))


def one_op(op, x, outputs="y", **attributes):
    source = model([node(op, "x", outputs, domain="ai.onnx.ml", **attributes)], {"x": x}, outputs)
    source.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return source


def stumps(x, **changes):
    """One tree for each test, of the feature against 1."""
    tests = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    attributes = {
        "nodes_modes": [mode for test in tests for mode in (test, "LEAF", "LEAF")],
        "nodes_treeids": np.repeat(range(6), 3),
        "nodes_nodeids": [0, 1, 2] * 6,
        "nodes_featureids": [0] * 18,
        "nodes_values": [1.0] * 18,
        "nodes_truenodeids": [1, 0, 0] * 6,
        "nodes_falsenodeids": [2, 0, 0] * 6,
        "target_treeids": np.repeat(range(6), 2),
        "target_nodeids": [1, 2] * 6,
        "target_ids": [0, 1] * 6,
        "target_weights": np.linspace(0.01, 0.1, 12) ** 1.3,
        "n_targets": 3,
    }
    return one_op("TreeEnsembleRegressor", x, **attributes | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"nodes_missing_value_tracks_true": [1] * 18, "post_transform": "SOFTMAX_ZERO"},
        {"aggregate_function": "AVERAGE", "post_transform": "PROBIT", "n_targets": 2},
        {"aggregate_function": "MIN", "base_values": [1.0, 2.0], "n_targets": 2},
        {"aggregate_function": "MAX", "post_transform": "LOGISTIC"},
    ],
)
def test_each_test_of_a_tree_treats_ties_and_nan_alike(tmp_path, changes):
    x = np.float32([[0], [1], [2], [np.nan]])
    assert_close(Pack(tmp_path, stumps(x, **changes)).run(x), onnx_runtime(stumps(x, **changes), x))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0] * 18}, "a tree has a cycle"),
        ({"nodes_truenodeids": [7] * 18}, "tree 0 has no node 7"),
        ({"nodes_featureids": [1] * 18}, "as many as the trees use"),
        ({"nodes_values": [1.0]}, "nodes_values must have 18 values"),
        ({"n_targets": 1}, "out of range"),
    ],
)
def test_a_broken_tree_is_refused(tmp_path, changes, message):
    with pytest.raises(Refused, match=message):
        Pack(tmp_path, stumps(sample(2, 1), **changes))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LabelEncoder", {"keys_floats": [2.0, -1.0], "values_int64s": [7, 8]}),
        ("FeatureVectorizer", {"inputdimensions": [3]}),
        ("Normalizer", {"norm": "MAX"}),
    ],
)
def test_feature_op_matches(tmp_path, op, attributes):
    x = np.float32([[2, -3], [0, 0], [-1, 5]])
    source = one_op(op, x, **attributes)
    assert_close(Pack(tmp_path, source).run(x), onnx_runtime(source, x))


def test_a_forest_runs_on_a_microcontroller(tmp_path):
    forest = CLASSIFIERS["forest"]().fit(FEATURES, np.digitize(SIGNAL, [-1, 1]))
    source = to_onnx(forest, FEATURES[:1])
    pack = Pack(tmp_path, source, "--target", "cortex-m4", "--shape", "X=40x5")
    expected = [forest.predict(UNSEEN), np.float32(forest.predict_proba(UNSEEN))]
    assert_close(pack.run(UNSEEN, flags=["--emulate"]), expected)
