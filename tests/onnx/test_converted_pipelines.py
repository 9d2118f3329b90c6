"""Pipelines of scikit-learn, LightGBM and XGBoost, as skl2onnx and onnxmltools convert them."""

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common import data_types as boosting_types
from skl2onnx.common import data_types as types
from sklearn import (
    cluster,
    compose,
    decomposition,
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline

import plait.onnx

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 6), np.float32)
X[:, 5] = RANDOM.integers(0, 7, len(X))
VALUES = X[:, 0] * X[:, 1] + X[:, 2] + np.isin(X[:, 5], [1, 4, 5]) * 2
WITH_GAPS = np.where(RANDOM.random(X.shape) < 0.15, np.float32("nan"), X)
TARGETS = {
    "none": None,
    "value": VALUES,
    "values": np.stack([VALUES, X[:, 3]], 1),
    "two": (VALUES > 0.8).astype(int),
    "three": np.digitize(VALUES, [0, 1.5]) * 10,
    "two words": np.array(["no", "yes"])[(VALUES > 0.8).astype(int)],
    "words": np.array(["low", "mid", "très haut"])[np.digitize(VALUES, [0, 1.5])],
}
FEW = {"n_estimators": 11, "random_state": 0}


def assert_like(actual, expected, tolerance):
    if isinstance(expected, list):
        assert [list(row) for row in actual] == [list(row) for row in expected]
        actual, expected = (np.array([list(row.values()) for row in x]) for x in (actual, expected))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def check(proto, *feeds, tolerance=2e-5):
    """Compares with ONNX Runtime, and gives the results for the first feed."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    theirs = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    ours = plait.onnx.InferenceSession(proto.SerializeToString())
    for side in ("get_inputs", "get_outputs"):
        described = ([(x.name, x.type) for x in getattr(y, side)()] for y in (ours, theirs))
        assert next(described) == next(described)
    for feed in feeds:
        for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert_like(actual, expected, tolerance)
    assert ours._model.compile_count == 1
    return ours.run(None, feeds[0])


def batches(x):
    return [{"x": x[:size]} for size in (None, 1, 13)]


def convert(model, x):
    return skl2onnx.convert_sklearn(
        model, initial_types=[("x", types.FloatTensorType([None, x.shape[1]]))]
    )


def scaled(model):
    return make_pipeline(preprocessing.StandardScaler(), model)


def imputed(model):
    return make_pipeline(impute.SimpleImputer(strategy="median"), model)


ESTIMATORS = [
    (scaled(linear_model.LogisticRegression()), "two words", X),
    (linear_model.LogisticRegression(), "three", X),
    (linear_model.RidgeClassifier(), "words", X),
    (linear_model.SGDClassifier("log_loss", random_state=0), "three", X),
    (imputed(linear_model.Ridge()), "values", WITH_GAPS),
    (make_pipeline(preprocessing.PolynomialFeatures(), linear_model.Lasso(0.01)), "value", X),
    (svm.LinearSVC(), "two", X),
    (scaled(svm.SVC()), "two", X),
    (svm.SVC(kernel="poly", coef0=1), "words", X),
    (svm.SVC(probability=True, random_state=0), "three", X),
    (svm.NuSVC(kernel="sigmoid", probability=True, random_state=0), "two words", X),
    (svm.SVR(), "value", X),
    (svm.OneClassSVM(nu=0.3), "none", X[:150] * 1.01),
    (tree.DecisionTreeClassifier(random_state=0), "words", X),
    (tree.DecisionTreeRegressor(random_state=0), "values", X),
    (imputed(ensemble.RandomForestClassifier(**FEW)), "two", WITH_GAPS),
    (ensemble.RandomForestClassifier(**FEW), "words", X),
    (ensemble.ExtraTreesRegressor(**FEW), "values", X),
    (ensemble.GradientBoostingClassifier(**FEW), "two words", X),
    (ensemble.GradientBoostingClassifier(**FEW), "three", X),
    (ensemble.HistGradientBoostingRegressor(max_iter=9), "value", WITH_GAPS),
    (ensemble.HistGradientBoostingClassifier(max_iter=9), "two", WITH_GAPS),
    (ensemble.AdaBoostClassifier(**FEW), "three", X),
    (CalibratedClassifierCV(svm.LinearSVC(), cv=2), "two", X),
    (naive_bayes.GaussianNB(), "words", X),
    (neighbors.KNeighborsClassifier(3), "three", X),
    (neural_network.MLPClassifier(8, max_iter=30, random_state=0), "three", X),
    (mixture.GaussianMixture(3, random_state=0), "none", X),
    (
        make_pipeline(
            preprocessing.Normalizer("l1"),
            feature_selection.SelectKBest(k=4),
            preprocessing.MinMaxScaler(),
            decomposition.PCA(3),
            preprocessing.Binarizer(),
            naive_bayes.BernoulliNB(),
        ),
        "two",
        X,
    ),
    (
        make_pipeline(preprocessing.KBinsDiscretizer(encode="onehot-dense"), linear_model.Ridge()),
        "value",
        X,
    ),
]


def name_of(value):
    if isinstance(value, str | np.ndarray):
        return value if isinstance(value, str) else ""
    return type(value[-1] if hasattr(value, "steps") else value).__name__


@pytest.mark.parametrize(("model", "target", "x"), ESTIMATORS, ids=name_of)
def test_scikit_learn(model, target, x):
    model.fit(x, TARGETS[target])
    x = x[::-1] if target != "none" else X
    predicted = check(convert(model, x), *batches(x), tolerance=2e-4)[0]
    expected = model.predict(x)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(predicted.reshape(expected.shape), expected, atol=1e-3)
    else:
        np.testing.assert_array_equal(predicted.ravel(), expected)


def test_clusters():
    model = cluster.KMeans(4, random_state=0).fit(X)
    labels, _ = check(convert(model, X), *batches(X), tolerance=2e-4)
    np.testing.assert_array_equal(labels, model.labels_)


def test_a_table_with_categories_and_gaps():
    cities = np.array(["Oslo", "Lima", "Łódź", ""], object)[X[:, 5].astype(int) % 4]
    table = np.column_stack([WITH_GAPS[:, :2].astype(object), cities, X[:, 5].astype(int)])
    columns = compose.make_column_transformer(
        (imputed(preprocessing.RobustScaler()), [0, 1]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), [2]),
        (preprocessing.OrdinalEncoder(), [3]),
    )
    model = make_pipeline(columns, ensemble.RandomForestClassifier(**FEW)).fit(
        table, TARGETS["words"]
    )
    kinds = [types.FloatTensorType] * 2 + [types.StringTensorType, types.Int64TensorType]
    declared = [(f"x{n}", kind([None, 1])) for n, kind in enumerate(kinds)]
    table[::7, 2] = "Atlantis"
    feed = {f"x{n}": table[:, [n]].astype(kind) for n, kind in enumerate("ffOl")}
    labels, _ = check(skl2onnx.convert_sklearn(model, initial_types=declared), feed)
    np.testing.assert_array_equal(labels, model.predict(table))


@pytest.mark.parametrize(
    "vectorizer",
    [CountVectorizer(), TfidfVectorizer(ngram_range=(1, 2), stop_words=["and"])],
    ids=name_of,
)
def test_texts(vectorizer):
    words = ["Good", "bad", "fine,", "awful!", "and", "the", "a", "plot", "x_1", "42"]
    texts = np.array([" ".join(RANDOM.choice(words, n % 9 + 2)) for n in range(80)], object)
    model = make_pipeline(vectorizer, linear_model.LogisticRegression())
    model.fit(texts, ["Good" in text for text in texts] * np.int64(1))
    texts[3:5] = "", "Never seen: çà et là"
    options = {type(vectorizer): {"locale": "C.UTF-8"}}
    proto = skl2onnx.convert_sklearn(
        model, initial_types=[("x", types.StringTensorType([None, 1]))], options=options
    )
    check(proto, *batches(texts[:, None]))


@pytest.mark.parametrize(
    ("keys", "kind"), [("abc", types.StringTensorType), ([3, 1, 7], types.Int64TensorType)]
)
def test_a_map_as_the_input(keys, kind):
    rows = [dict(zip(keys, row.tolist(), strict=False)) for row in X]
    model = make_pipeline(feature_extraction.DictVectorizer(sparse=False), linear_model.Ridge())
    model.fit(rows, VALUES)
    declared = [("x", types.DictionaryType(kind([1]), types.FloatTensorType([])))]
    feeds = [{"x": row} for row in (rows[0], {keys[1]: 2.0}, {keys[0] * 2: 1.0, keys[2]: 3.0})]
    (predicted,) = check(skl2onnx.convert_sklearn(model, initial_types=declared), *feeds)
    np.testing.assert_allclose(predicted.ravel(), model.predict(rows[:1]), rtol=1e-5)


BOOSTING_INPUT = [("x", boosting_types.FloatTensorType([None, X.shape[1]]))]


def check_booster(model, proto):
    results = check(proto, *batches(WITH_GAPS))
    if not hasattr(model, "predict_proba"):
        np.testing.assert_allclose(results[0].ravel(), model.predict(WITH_GAPS), atol=1e-4)
        return
    np.testing.assert_array_equal(results[0], model.predict(WITH_GAPS))
    shares = [list(row.values()) if isinstance(row, dict) else row for row in results[1]]
    np.testing.assert_allclose(shares, model.predict_proba(WITH_GAPS), atol=1e-5)


@pytest.mark.parametrize("target", ["value", "two", "words"])
@pytest.mark.parametrize("categories", [[], [5]])
def test_lightgbm(target, categories):
    kind = lightgbm.LGBMRegressor if target == "value" else lightgbm.LGBMClassifier
    model = kind(**FEW, n_jobs=1, verbose=-1, min_data_per_group=5, cat_smooth=1)
    model.fit(WITH_GAPS, TARGETS[target], categorical_feature=categories)
    proto = onnxmltools.convert_lightgbm(model, initial_types=BOOSTING_INPUT)
    assert (b"BRANCH_EQ" in proto.SerializeToString()) == bool(categories)
    check_booster(model, proto)


@pytest.mark.parametrize("target", ["value", "two", "three"])
def test_xgboost(target):
    kind = xgboost.XGBRegressor if target == "value" else xgboost.XGBClassifier
    labels = TARGETS[target] // 10 if target == "three" else TARGETS[target]
    model = kind(**FEW, n_jobs=1).fit(WITH_GAPS, labels)
    check_booster(model, onnxmltools.convert_xgboost(model, initial_types=BOOSTING_INPUT))


def both_sessions(model, x, **options):
    converted = skl2onnx.to_onnx(model, x[:1], target_opset=18, options=options or None)
    kinds = (plait.onnx.InferenceSession, onnxruntime.InferenceSession)
    return [kind(converted.SerializeToString()) for kind in kinds]


def test_the_leaves_and_paths_of_a_forest_with_three_classes():
    forest = ensemble.RandomForestClassifier(3, max_depth=3, random_state=0).fit(
        X, TARGETS["three"]
    )
    ours, theirs = both_sessions(forest, X, zipmap=False, decision_leaf=True, decision_path=True)
    names = ["decision_leaf", "decision_path"]
    leaves, paths = ours.run(iter(names), {"X": X})
    np.testing.assert_array_equal(leaves, forest.apply(X))
    np.testing.assert_array_equal(paths, theirs.run(names, {"X": X})[1])


def test_an_imputer_by_neighbours_compiles_once_for_all_patterns_of_gaps():
    imputer = impute.KNNImputer().fit(WITH_GAPS[:40])
    ours, _ = both_sessions(imputer, X)
    for rows in np.array_split(WITH_GAPS[40:70], 20):
        (filled,) = ours.run(None, {"X": rows})
        np.testing.assert_allclose(filled, imputer.transform(rows), rtol=1e-4, atol=1e-5)
    assert ours._model.compile_count == 1


@pytest.mark.parametrize(
    "known", [np.float32([[0], [1], [2]]), np.array([["a"], ["b"], ["c"]], object)]
)
@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_value_is_no_category(known, missing):
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(known)
    ours, _ = both_sessions(encoder, known.astype(str) if known.dtype == object else known)
    (found,) = ours.run(None, {"X": np.array([[missing], known[1]], known.dtype)})
    assert found.tolist() == [[0, 0, 0], [0, 1, 0]]
