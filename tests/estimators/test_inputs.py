"""The containers in which Python programs pass images, labels, groups and weights."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import cross_val_score

from pyramatch import DataError, ImageClassifier, ImageEncoder, ImageError, load, load_dataset
from pyramatch.datasets.label_validation import is_regression_target
from pyramatch.datasets.targets import Labels, get_stratification_labels, merge_groups
from pyramatch.datasets.validation import validate_images, validate_labels
from tests.synthetic_images import (
    FAST_SETTINGS,
    make_labeled_stripes,
    make_mixed_stripes,
    tint_images,
)

GRAY_IMAGES, LABELS = make_labeled_stripes(4)
GRAY_IMAGES = np.stack([image[:56, :52] for image in GRAY_IMAGES])
IMAGES = np.stack(tint_images(GRAY_IMAGES, [(1, 0.6, 0.3)] * len(LABELS)))
CHANNELS_FIRST = IMAGES.transpose(0, 3, 1, 2)


def create_classifier():
    return ImageClassifier("bof", **FAST_SETTINGS)


@pytest.fixture(scope="module")
def model():
    return create_classifier().fit(IMAGES, LABELS)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(directory / f"{index}.png")
    return [str(directory / f"{index}.png") for index in range(len(IMAGES))]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda paths: pd.DataFrame({"image": paths}),
        lambda paths: pd.Series(paths, index=range(100, 100 - len(paths), -1)),
        lambda paths: pl.DataFrame({"image": paths}),
        pl.Series,
        lambda paths: np.array(paths)[:, None],
        lambda paths: np.array(paths, object)[:, None],
        lambda paths: dict.fromkeys(paths).keys(),
        lambda _: pd.DataFrame({"image": list(IMAGES)}),
        lambda _: CHANNELS_FIRST,
        lambda _: torch.tensor(IMAGES),
        lambda _: torch.tensor(CHANNELS_FIRST),
        lambda _: list(torch.tensor(CHANNELS_FIRST)),
    ],
)
def test_image_containers_give_equal_scores(wrap, model, paths):
    assert_array_equal(model.decision_function(wrap(paths)), model.decision_function(IMAGES))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_float_tensors_that_require_gradients(dtype):
    batch = (torch.tensor(CHANNELS_FIRST) / 255).to(dtype).requires_grad_()
    targets = torch.arange(3).repeat_interleave(4)
    classifier = create_classifier().fit(batch, targets, groups=torch.arange(12) // 2)
    assert classifier.predict(batch).tolist() == targets.tolist()
    assert classifier.explain(batch[-1]).label == 2


def test_single_channel_axis_is_dropped(model):
    expected = model.decision_function(GRAY_IMAGES)
    assert_array_equal(model.decision_function(torch.tensor(GRAY_IMAGES[:, None])), expected)


def test_one_channels_first_image_is_not_silently_three_images(model):
    with pytest.raises(DataError, match=r"\(3, 56, 52\) of one channels-first image"):
        model.predict(torch.tensor(CHANNELS_FIRST[0]))
    with pytest.warns(UserWarning, match=r"channels-first.*write \[image\]") as records:
        assert model.predict(GRAY_IMAGES[::4]).tolist() == LABELS[::4].tolist()
    assert records[0].filename == __file__
    assert model.score(GRAY_IMAGES[::4], LABELS[::4]) == 1


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"path": ["a"], "dx": ["b"]}), r"columns \['path', 'dx'\]"),
        (pl.DataFrame({"path": ["a"], "dx": ["b"]}), r"columns \['path', 'dx'\]"),
        (pd.Series(["a.png", None]), r"X\[1\] is nan, a missing value"),
        (pd.Series(["a.png", None], dtype="string"), r"X\[1\] is <NA>"),
        (pl.Series(["a.png", None]), r"X\[1\] is None"),
        (np.ones((9, 784)), r"shape \(9, 784\)"),
        (torch.ones(40, 40), r"write \[image\]"),
        ({"a.png", "b.png"}, "type set"),
        (None, "type NoneType"),
    ],
)
def test_invalid_image_containers_are_named(X, message):
    with pytest.raises(DataError, match=message):
        validate_images(X)


def test_closed_pillow_image_raises_image_error(model, paths):
    with Image.open(paths[0]) as unloaded:
        pass
    with pytest.raises(ImageError, match=r"image 1.*closed"):
        model.predict([IMAGES[0], unloaded])


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (pd.Series(["b", "a", "b"], index=[7, 0, 3]), ["a", "b"]),
        (pd.Series(["b", "a", "b"], dtype="category"), ["a", "b"]),
        (pd.Series([5, 2, 5], dtype="Int64"), [2, 5]),
        (pd.Series([5, 2, 5], dtype=object), [2, 5]),
        (pd.Series([True, False, True], dtype="boolean"), [False, True]),
        (pl.Series(["b", "a", "b"], dtype=pl.Categorical), ["a", "b"]),
        (np.array(["b", "a", "b"], np.dtypes.StringDType()), ["a", "b"]),
        (torch.tensor([5.0, 2.0, 5.0], requires_grad=True), [2.0, 5.0]),
        (list(torch.tensor([5, 2, 5])), [2, 5]),
        ([2**63 + 1, -1, 2**63 + 1], [-1, 2**63 + 1]),
        ({"x": "b", "y": "a", "z": "b"}.values(), ["a", "b"]),
    ],
)
def test_label_containers(y, classes):
    labels = validate_labels(y, 3)
    assert repr(labels.classes.tolist()) == repr(classes)
    assert labels.targets.tolist() == [1, 0, 1]


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_single_label_column_warns_as_in_scikit_learn(frame_type):
    with pytest.warns(DataConversionWarning):
        assert validate_labels(frame_type({"dx": ["b", "a"]}), 2).targets.tolist() == [1, 0]


@pytest.mark.parametrize(
    "y",
    [
        pd.DataFrame({"b": [1, None], "a": [False, True]}),
        pd.DataFrame({"b": [1, None], "a": [False, True]}).convert_dtypes(),
        pl.DataFrame({"b": [1, None], "a": [False, True]}),
        [[1, 0], [None, 1]],
        [[1, 0], [pd.NA, 1]],
        np.ma.masked_equal([[1, 0], [9, 1]], 9),
        sparse.csr_matrix([[1, 0], [np.nan, 1]]).todense(),
        list(torch.tensor([[1, 0], [np.nan, 1]])),
    ],
)
def test_missing_indicators_are_unknown(y):
    assert validate_labels(y, 2).targets.tolist() == [[1, -1], [0, 1]]


@pytest.mark.parametrize("series_type", [pd.Series, pl.Series])
def test_series_of_label_lists(series_type):
    labels = validate_labels(series_type([["b"], ["a", "b"], []]), 3)
    assert labels.classes.tolist() == ["a", "b"]
    assert labels.targets.tolist() == [[-1, 1], [1, 1], [-1, -1]]


class MinimalDataFrame:
    """A table of an unknown library, which has only column names and a conversion to an array."""

    columns = ("b", "a")

    def __array__(self, dtype=None, copy=None):
        return np.array([[1, 0], [1, 1]])


@pytest.mark.parametrize(
    ("y", "classes", "indicators"),
    [
        ([{"b"}, {"a", "b"}], ["a", "b"], [[-1, 1], [1, 1]]),
        ([["b"], ("a", "b")], ["a", "b"], [[-1, 1], [1, 1]]),
        ([["b", "c"], ["a", "b"]], ["a", "b", "c"], [[-1, 1, 1], [1, 1, -1]]),
        ([[], [7, 3]], [3, 7], [[-1, -1], [1, 1]]),
        ([[0, 1], [1, np.nan]], [0, 1], [[-1, 1], [1, 0]]),
        (sparse.csr_array([[0, 1], [1, 1]]), [0, 1], [[-1, 1], [1, 1]]),
        (MinimalDataFrame(), ["b", "a"], [[1, -1], [1, 1]]),
    ],
)
def test_multilabel_containers(y, classes, indicators):
    labels = validate_labels(y, 2)
    assert labels.classes.tolist() == classes
    assert labels.targets.tolist() == indicators


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[1, -1], [0, 1]], "NaN for unknown"),
        ([[3, 7], [1, 3]], "give sets"),
        (["a", ["a", "b"]], "every image one label, or"),
        ([{"a"}, {1}], "mix text and numbers"),
        ([{"a"}, {"b"}, set()], "2 images but 3 labels"),
    ],
)
def test_ambiguous_multilabel_data_is_rejected(y, message):
    with pytest.raises(DataError, match=message):
        validate_labels(y, 2)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b", np.nan], r"y\[2\] is nan, a missing label"),
        (["a", None, "b"], r"y\[1\] is None, a missing label"),
        (np.array([0, 1, np.nan]), r"y\[2\] is nan, a missing label"),
        (np.ma.masked_equal([0, 9, 1], 9), r"y\[1\] is None, a missing label"),
        (pd.Series([0, None, 1], dtype="Int64"), r"y\[1\] is <NA>, a missing label"),
        (pd.Series(["a", None, "b"], dtype="category"), r"y\[1\] is nan, a missing label"),
        (pl.Series(["a", "b", None]), r"y\[2\] is None, a missing label"),
        ([{"a"}, {"b", np.nan}, set()], r"a label in y\[1\] is nan"),
        (pd.Series(["a b", None, "b"]).str.split(), r"y\[1\] is nan"),
        ([1, "1", 2], r"y\[0\] is 1 \(int\), but y\[1\] is '1' \(str\)"),
        ([0, 1, 1.5], r"y\[2\] is 1.5, a continuous value"),
        ([0, np.inf, 1], r"y\[1\] is inf"),
        ([b"a", b"b", b"a"], r"y\[0\] is b'a' \(bytes\)"),
        (np.arange(3).astype("M8[ns]"), r"y\[0\] is .*datetime64"),
        (pd.DataFrame({"a": [0, 1, 1], "id": ["x", "y", "z"]}), r"y\[0, 'id'\] is 'x'"),
        (pd.DataFrame(np.eye(3), columns=["a", "b", "a"]), "columns 0 and 2 .* same name, 'a'"),
        (np.array([[0, 1], [1, 0], [2, 0]]), r"y\[2, 0\] is 2"),
        ({"a": 0, "b": 1, "c": 0}, "y has the type dict"),
        ("aba", "y has the type str"),
        (None, "y has the type NoneType"),
    ],
)
def test_invalid_labels_are_named_by_index_and_value(y, message):
    with pytest.raises(DataError, match=message):
        validate_labels(y, 3)


def test_score_refuses_labels_of_another_type(model):
    with pytest.raises(DataError, match=r"y\[0\] is 0 of type int; expected the type str"):
        model.score(IMAGES, np.arange(12) // 4)
    numeric = create_classifier().fit(IMAGES, np.arange(12) // 4)
    with pytest.raises(DataError, match=r"y\[0\] is '0' of type str; expected the type int"):
        numeric.score(IMAGES, [str(index // 4) for index in range(12)])
    assert numeric.score(IMAGES, np.arange(12.0) // 4) == 1


def test_score_validates_sample_weight(model):
    labels = ["unknown", *LABELS[1:]]
    assert model.score(IMAGES, labels, pd.Series([11] + [1] * 11)) == 0.5
    for weights, message in [
        ([1] * 11, "12 images but 11 values in sample_weight"),
        ([1] * 11 + [None], r"sample_weight\[11\] is None"),
        ([0] * 12, "sums to 0"),
    ]:
        with pytest.raises(DataError, match=message):
            model.score(IMAGES, labels, weights)


def test_multilabel_score_reads_a_matrix_in_the_order_of_classes():
    images, label_sets = make_mixed_stripes(24)
    classifier = create_classifier().fit(images, label_sets)
    predictions = classifier.predict(images)
    assert classifier.score(images, predictions) == 1
    reordered = pd.DataFrame(predictions, columns=classifier.classes_).iloc[:, ::-1]
    assert classifier.score(images, reordered) == 1
    assert classifier.score(images[:1], [["across"]]) == classifier.score(images[:1], [{"across"}])
    with pytest.raises(DataError, match="y has 2 columns; expected one for each of the model's 3"):
        classifier.score(images, predictions[:, :2])
    with pytest.raises(DataError, match="y is single-label, but the model is multi-label"):
        classifier.score(images, ["across"] * 24)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("label", ["a", "b", "c"]),
        ("labels", ["a", "a;b", "b;c"]),
        ("a,b,c", ["1,0,0", "1,1,0", "0,1,1"]),
    ],
)
def test_fields_of_a_dataset_are_the_arguments_of_fit(header, cells, paths, tmp_path):
    rows = [f"{path},{index // 2},{cells[index // 4]}" for index, path in enumerate(paths)]
    (tmp_path / "labels.csv").write_text("\n".join([f"path,patient,{header}", *rows]))
    separator = ";" if header == "labels" else None
    dataset = load_dataset(tmp_path / "labels.csv", label_separator=separator)
    classifier = create_classifier().fit(dataset.paths, dataset.labels, groups=dataset.groups)
    assert classifier.classes_.tolist() == ["a", "b", "c"]
    assert classifier.score(dataset.paths, dataset.labels) == 1
    with pytest.raises(DataError, match=r"pass dataset\.paths"):
        classifier.predict(dataset)


def test_cross_validation_on_a_data_frame(paths):
    table = pd.DataFrame({"image": paths, "label": LABELS})
    assert cross_val_score(create_classifier(), table[["image"]], table["label"], cv=2).min() == 1


@pytest.mark.parametrize(
    "fit", [ImageClassifier().fit, ImageEncoder().fit, ImageEncoder().fit_transform]
)
def test_groups_is_keyword_only(fit):
    with pytest.raises(TypeError, match="positional"):
        fit(IMAGES, LABELS, np.ones(12))


@pytest.mark.parametrize(
    "groups",
    [
        [7, np.nan, 7.0, np.nan],
        ["p", None, "p", None],
        ["p", "", "p", ""],
        pd.Series([7, None, 7, None], dtype="Int64"),
        pd.Series(pd.to_datetime(["2020-01-01", None, "2020-01-01", None])),
        pd.DataFrame({"patient": ["p", None, "p", None]}),
        pl.Series(["p", None, "p", None]),
        [("p", 1), ("p", 2), ("p", 1), ("q", 1)],
    ],
)
def test_missing_groups_are_separate(groups):
    assert validate_labels([0, 1, 0, 1], 4, groups).groups.tolist() == [0, 1, 0, 3]


def test_invalid_groups_are_named():
    with pytest.raises(DataError, match="2 images but 3 values in groups"):
        validate_labels([0, 1], 2, [1, 2, 3])
    with pytest.raises(DataError, match=r"groups\[0\] is \[1.0, 0.0\]"):
        validate_labels([0, 1], 2, np.eye(2))


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (np.arange(20, 60), True),
        (np.arange(400) % 40 + 20, True),
        (pd.Series([31, None, 45, 52], dtype="Int64"), True),
        (np.arange(24).reshape(12, 2), True),
        (np.arange(400) % 40, False),
        (np.arange(400) % 5 * 100, False),
        (np.eye(40), False),
        ([0, 1], False),
        ([str(age) for age in range(20, 60)], False),
        ([{20, 21}, {22}, {23}], False),
    ],
)
def test_integer_regression_targets(y, expected):
    assert is_regression_target(y, include_integers=True) == expected
    assert not is_regression_target(y, include_integers=False)


def test_encoder_does_not_weight_blocks_by_integer_measurements():
    settings = {"method": "hsmk", "kernel_weights": "validated", **FAST_SETTINGS}
    unsupervised = ImageEncoder(**settings).fit(IMAGES).kernel_weights_
    assert ImageEncoder(**settings).fit(IMAGES, np.arange(30, 42)).kernel_weights_ == unsupervised
    assert ImageEncoder(**settings).fit(IMAGES, iter(LABELS)).kernel_weights_ != unsupervised


def test_label_memory_is_proportional_to_the_labels():
    y = [f"class {index % 9_999}" for index in range(20_000)] + ["x" * 20_000]
    validate_labels(y[:2], 2, y[:2])  # This imports SciPy.
    tracemalloc.start()
    labels = validate_labels(y, len(y), groups=y)
    labels.check_trainable()
    counts = labels.counts
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(counts) == 10_000
    assert counts.sum() == len(y)
    assert peak < 10**7


def test_long_label_survives_saving_without_padding_the_others(tmp_path):
    labels = [label if label != "upright" else "x" * 20_000 for label in LABELS.tolist()]
    create_classifier().fit(IMAGES, labels).save(tmp_path / "model")
    predictions = load(tmp_path / "model").predict(IMAGES)
    assert predictions.tolist() == labels
    assert predictions.nbytes < 1000


def test_class_limit_is_checked_before_any_image_is_read():
    with pytest.raises(DataError, match="10001 classes; the limit is 10000"):
        create_classifier().fit(["absent.png"] * 10_001, range(10_001))


@pytest.mark.parametrize("seed", range(5))
def test_merged_groups_are_the_transitive_closure(seed):
    keys = np.random.default_rng(seed).integers(0, 60, (2, 40))
    is_connected = (keys[:, :, None] == keys[:, None]).any(axis=0)
    expected = np.linalg.matrix_power(is_connected, 40).argmax(axis=1)
    assert_array_equal(merge_groups(keys[0], None, keys[1].astype(str)), expected)


def test_indicator_matrix_follows_the_columns_of_a_model():
    indicators = Labels.from_values(["2", "1", "2"]).get_indicator_matrix_for(np.array([2, 3, 1]))
    assert indicators.tolist() == [[1, -1, -1], [-1, -1, 1], [1, -1, -1]]


def test_stratification_takes_the_rarest_label():
    targets = np.array([[1, 1, -1], [1, -1, -1], [1, 1, 1], [-1, 0, -1]])
    assert get_stratification_labels(targets).tolist() == [1, 0, 2, 3]
