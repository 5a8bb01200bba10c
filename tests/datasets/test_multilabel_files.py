import json
import pickle

import numpy as np
import pytest
from sklearn.model_selection import train_test_split

from pyramatch import DataError, ImageClassifier, load_dataset
from tests.datasets.builders import create_files, write_file, write_pixels
from tests.synthetic_images import ANGLES, FAST_SETTINGS, make_mixed_stripes

LABEL_SETS = [{"ant"}, {"bee"}, {"cow"}, {"ant", "bee"}, {"ant", "cow"}, {"bee", "cow"}]


@pytest.fixture
def read_cells(tmp_path):
    def read_cells(headings, cells, **options):
        create_files(tmp_path, *(f"{index:02}.png" for index in range(len(cells))))
        rows = [f"{index:02}.png\t{cell}\n" for index, cell in enumerate(cells)]
        path = write_file(tmp_path / "labels.tsv", f"image\t{headings}\n{''.join(rows)}")
        return load_dataset(path, **options)

    return read_cells


@pytest.mark.parametrize(
    "format_cell", [" ".join, "|".join, "; ".join, ",".join, " | ".join, repr, json.dumps]
)
def test_cell_with_separator_or_list_is_multilabel(read_cells, format_cell):
    dataset = read_cells("labels", [format_cell(sorted(labels)) for labels in LABEL_SETS])
    assert dataset.labels.tolist() == LABEL_SETS
    assert dataset.classes.tolist() == ["ant", "bee", "cow"]
    assert "3, multi-label: ant (3), bee (3), cow (3)" in dataset.summary


def test_rows_of_one_image_are_merged_into_label_set(tmp_path):
    create_files(tmp_path, *(f"{index}.png" for index in range(6)))
    rows = [f"{index}.png,{name}\n" for index, names in enumerate(LABEL_SETS) for name in names]
    assert load_dataset(write_file(tmp_path / "l.csv", "".join(rows))).labels.tolist() == LABEL_SETS


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([["a"], ["a", "b"], []], [{"a"}, {"a", "b"}, set()]),
        ([[1, 0, 0], [0, 1, 1], [0, 0, 1]], [{"0"}, {"1", "2"}, {"2"}]),
        ([["a"], ["b"], "b"], ["a", "b", "b"]),
    ],
)
def test_json_arrays_are_parsed_as_labels(tmp_path, values, expected):
    create_files(tmp_path, "0.png", "1.png", "2.png")
    lines = [json.dumps({"file_name": f"{i}.png", "labels": v}) for i, v in enumerate(values)]
    write_file(tmp_path / "metadata.jsonl", "\n".join(lines))
    assert load_dataset(tmp_path).labels.tolist() == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["dog", "hot dog", "teddy bear", "bear"],
        ["red apple", "green apple", "red car", "green car"],
        ["apple", "rotten apple", "pear", "rotten pear"],
        ["cat", "cat, small", "tench, Tinca tinca"],
        ["joker", *(f"{rank} of {suit}" for rank in "23456" for suit in "abcd")],
    ],
)
def test_class_names_with_several_words_are_not_split(read_cells, labels):
    assert read_cells("label", labels).labels.tolist() == labels


def test_ambiguous_separator_needs_option(read_cells):
    cells = ["blue", "green", "blue green"]
    with pytest.raises(DataError, match=r"'blue green'.*--label-separator.*multi-label"):
        read_cells("label", cells)
    assert read_cells("label", cells, label_separator="none").labels.tolist() == cells
    assert read_cells("label", cells, label_separator=" ").labels[2] == {"blue", "green"}


@pytest.mark.parametrize(
    "cells",
    [
        ["1\t0", "0\t1"],
        ["1.0\t0.0", "0.0\t1.0"],
        ["1.0e+00\t0.0e+00", "0.0e+00\t1.0e+00"],
        ["TRUE\tFALSE", "no\tyes"],
        ["x\t", "\tx"],
    ],
)
def test_one_hot_columns_are_single_label(read_cells, cells):
    dataset = read_cells("case\tcontrol", cells)
    assert dataset.labels.tolist() == ["case", "control"]
    assert dataset.classes is None


def test_invalid_indicator_is_reported_with_its_line(read_cells):
    with pytest.raises(DataError, match=r"line 14: the column 'dent' is '\?'"):
        read_cells("dent\tcrack\tRemarks", ["1\t0\tchecked"] * 12 + ["?\t1\t"])


def test_one_hot_columns_exclude_group_column(read_cells):
    dataset = read_cells(
        "target\tdecoy\tother\tpatient", ["1\t0\t0\tp", "0\t1\t0\tp", "0\t0\t1\tq"]
    )
    assert dataset.labels.tolist() == ["target", "decoy", "other"]
    assert dataset.groups.tolist() == [0, 0, 2]


def test_separator_is_detected_unless_labels_are_hierarchical(read_cells):
    assert read_cells("tags", ["ant;bee", "ant;cow", "bee;cow"]).labels.tolist() == LABEL_SETS[3:]
    with pytest.raises(DataError, match="--label-separator"):
        read_cells("tags", ["animal|ant", "animal|bee"])


def test_indicator_matrix_keeps_unknowns_and_class_names(read_cells):
    dataset = read_cells("dent\tcrack\tpatient", ["1\t1\tp", "0\t0\tp", "NaN\t1\tq"])
    np.testing.assert_array_equal(dataset.labels, [[1, 1], [0, 0], [1, np.nan]])
    assert dataset.encode_labels().targets.tolist() == [[1, 1], [-1, -1], [1, 0]]
    assert dataset.groups.tolist() == [0, 0, 2]
    for labels in (
        dataset.subset([0, 2]).labels,
        train_test_split(dataset.labels, random_state=0)[0],
        pickle.loads(pickle.dumps(dataset)).labels,
    ):
        assert labels.columns == ["crack", "dent"]
    assert dataset.labels[:, ::-1].columns == ["dent", "crack"]


def test_indicator_columns_among_others_need_option(read_cells):
    table = ("age\tdent\tcrack", ["31\t1\t1", "45\t0\t1"])
    with pytest.raises(DataError, match=r"--label-column.*columns of 0 and 1"):
        read_cells(*table)
    for option in (["dent", "crack"], "dent,crack"):
        assert read_cells(*table, label_column=option).labels.tolist() == [[1, 1], [1, 0]]
    with pytest.raises(DataError, match="line 2: the column 'age' is '31'"):
        read_cells(*table, label_column=["age", "dent"])


@pytest.mark.parametrize("is_matrix", [False, True])
def test_classifier_fits_dataset_with_its_class_names(tmp_path, is_matrix):
    lines = [f"file,patient,{','.join(ANGLES) if is_matrix else 'labels'}"]
    for index, (image, labels) in enumerate(zip(*make_mixed_stripes(30), strict=True)):
        write_pixels(tmp_path / f"{index}.png", image)
        indicators = ",".join(str(int(name in labels)) for name in ANGLES)
        cell = indicators if is_matrix else f'"{sorted(labels)}"'
        lines.append(f"{index}.png,{index // 2},{cell}")
    dataset = load_dataset(write_file(tmp_path / "labels.csv", "\n".join(lines)))
    classifier = ImageClassifier("bof", **FAST_SETTINGS)
    classifier.fit(dataset.paths, dataset.labels, groups=dataset.groups)
    assert classifier.classes_.tolist() == list(ANGLES)
    assert classifier.score(dataset.paths, dataset.labels) > 0.9
