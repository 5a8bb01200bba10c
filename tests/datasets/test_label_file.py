import json
import os
import tracemalloc
import zipfile

import openpyxl
import pytest

from pyramatch import DataError, load_dataset
from pyramatch.datasets.text import MAX_LABEL_FILE_BYTES
from tests.datasets.builders import create_files, list_samples, write_file

ROWS = [("img/a.png", "007"), ("img/b c.png", "NA"), ("img/d.png", "größe"), ("img/é.png", "1.0")]
CLEAN = "path,label\n" + "".join(f"{path},{label}\n" for path, label in ROWS)
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read_table(tmp_path):
    create_files(tmp_path, *dict(ROWS))

    def read_table(content, name="labels.csv", **options):
        return load_dataset(write_file(tmp_path / name, content), **options)

    return read_table


def format_rows(template):
    return "".join(template.format(*row, index=index + 1) + "\n" for index, row in enumerate(ROWS))


def append_columns(headings, cells):
    lines = zip(CLEAN.splitlines(), [headings, *cells], strict=True)
    return "".join(f"{line},{cell}\n" for line, cell in lines)


RECORDS = [{"file_name": path, "label": label} for path, label in ROWS]
JSON_LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)
FORMS = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32")},
    **{repr(mark): CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ", " ; ", " ")},
    **{repr(end): CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", "\n,\n")},
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "undecodable unused column": append_columns("@", ["@"] * 4)
    .encode()
    .replace(b"@", b"\xe9t\xe9"),
    "no header": BODY,
    "no header, semicolons": BODY.replace(",", ";"),
    "no header, spaces": BODY.replace(",", "  "),
    "no header, first path without suffix": BODY.replace(".png", "", 1),
    "no header, no suffixes": BODY.replace(".png", ""),
    "other headings": " File Name ,CLASS\n" + BODY,
    "another language": "Datei;Klasse\n" + BODY.replace(",", ";"),
    "another language, no suffixes": "Datei;Klasse\n" + BODY.replace(",", ";").replace(".png", ""),
    "titles": "Labels, checked; final\nDate:,2024-01-02\n\n" + CLEAN,
    "title with commas": "Images, labels, and more\n" + CLEAN.replace(",", ";"),
    "title with a suffix": "Labels of *.png\n" + CLEAN,
    "comma in a heading": "path;label;size (w, h)\n" + format_rows("{};{};48"),
    "codes beside names": "image_id,file,label_id,label\n" + format_rows("9,{},3,{}"),
    "label and label_name": "file,label,label_name\n" + format_rows("{},{index},{}"),
    "sep": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded": "My images,,,\n" + CLEAN.replace("\n", ",,\n"),
    "indented": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "quoted": '"path","label"\n' + format_rows('"{}","{}"'),
    "label first": "label,image\n" + format_rows("{1},{0}"),
    "more columns": ",id,path,class_id,label,note\n" + format_rows('0,x,{},3,{},"odd,\nsee a"'),
    "long unused cell": append_columns("rle", ["1 " * 100_000] * 4),
    "mask column": "mask_path,img_path,label\n" + format_rows("img/a.png,{},{}"),
    "URL column": "url,path,label\n" + format_rows("https://example.org/{index}.png,{},{}"),
    "name and path": "file,path,label\n"
    + "".join(f"{path[4:]},{path},{label}\n" for path, label in ROWS),
    "remarks beside another heading": "file,breed,Remarks\n" + format_rows("{},{},checked"),
    "pandas index": ",file,breed\n" + format_rows("{index},{},{}"),
    "pandas index, read again": "Unnamed: 0,file,breed\n" + format_rows("{index},{},{}"),
    "pandas index, no header": format_rows("{index},{},{}"),
    "pandas default headings": ",0,1\n" + format_rows("{index},{},{}"),
    "R write.table": '"file" "breed"\n' + format_rows('"{index}" "{}" "{}"'),
    "R write.table without quotes": "path label\n" + format_rows("{index} {} {}"),
    "R write.table with tabs": "path\tlabel\n" + format_rows("{index}\t{}\t{}"),
    "decimal commas": "path;size;label\n" + format_rows("{};0,5;{}"),
    "forced text": "path,label\n" + format_rows('{},"=""{}"""'),
    "two files joined": (CLEAN + "\ufeff" + CLEAN).encode("utf-8-sig"),
    "reversed": "path,label\n" + "\n".join(BODY.splitlines()[::-1]),
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "absolute on Windows": CLEAN.replace("img/", "C:\\Users\\me\\data\\img\\"),
    "absolute elsewhere": CLEAN.replace("img/", "/media/stick/img/"),
    "another case": CLEAN.replace("img/", "IMG/").replace(".png", ".PNG"),
    "decomposed accents": CLEAN.replace("é", "e\u0301").replace("ö", "o\u0308"),
    "no suffixes": CLEAN.replace(".png", ""),
    "no directory": CLEAN.replace("img/", ""),
    "ids": CLEAN.replace("path", "id").replace("img/", "").replace(".png", ""),
    "JSON Lines": JSON_LINES,
    "JSON Lines, UTF-16": JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_variant_gives_same_dataset(read_table, tmp_path, form):
    dataset = read_table(FORMS[form])
    assert dataset.paths == [tmp_path / path for path, _ in ROWS]
    assert dataset.labels.tolist() == [label for _, label in ROWS]
    assert dataset.groups is None
    assert not dataset.is_test.any()


def test_json_array_of_objects_is_read(read_table):
    dataset = read_table(json.dumps(RECORDS, indent=2), "labels.json")
    assert dataset.labels.tolist() == [label for _, label in ROWS]


@pytest.mark.parametrize(
    ("headings", "cells", "groups"),
    [
        ("group", ["7", "07", "7.0", ""], [0, 1, 0, 3]),
        ("Patient ID", ["", "", "x", "X"], [0, 1, 2, 2]),
        ("patient,slide", ["p,1", "p,2", "q,2", "r,3"], [0, 0, 0, 3]),
        ("patient,slide", ["p,1", "p,2", "q,1", "r,1"], [0, 0, 2, 3]),
        ("slide,subject", ["A,p", "B,p", "B,q", "C,q"], [0, 0, 2, 2]),
        ("patient,batch", ["p,1", "q,1", "r,1", "s,2"], [0, 0, 0, 3]),
        ("batch,group", ["b,1", "b,2", "b,2", "b,3"], [0, 1, 1, 3]),
    ],
)
def test_group_columns_are_merged_into_group_indices(read_table, headings, cells, groups):
    assert read_table(append_columns(headings, cells)).groups.tolist() == groups


def test_group_column_option_overrides_detection(read_table):
    content = append_columns("Group,lesion", ["a,1", "a,2", "b,2", "b,3"])
    assert read_table(content, group_column="LESION").groups.tolist() == [0, 1, 1, 3]
    assert read_table(content, group_column="none").groups is None


def test_third_column_without_header_is_groups(read_table):
    with pytest.warns(UserWarning, match="read as groups"):
        assert read_table(format_rows("{},{},x")).groups.tolist() == [0] * 4
    assert set(read_table(format_rows("{},{},x"), label_column="3").labels) == {"x"}


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("split", ["Train", "TEST", "val", "holdout"]),
        ("set", ["", "test.", "", "ｔｅｓｔ"]),
        ("Usage", ["Training", "PublicTest", "dev", "PrivateTest"]),
        ("is_train", ["True", "False", "1", "0"]),
    ],
)
def test_split_column_is_detected_unless_disabled(read_table, heading, cells):
    content = append_columns(heading, cells)
    assert read_table(content).is_test.tolist() == [False, True, False, True]
    assert not read_table(content, split_column="none").is_test.any()


def test_column_of_body_parts_is_not_a_split(read_table):
    assert not read_table(append_columns("part", ["arm", "leg", "arm", "leg"])).is_test.any()


@pytest.mark.parametrize(
    "expected",
    [
        {"test/a.png": "x (test)", "train/b.png": "y"},
        {"images/test/a.png": "x (test)", "images/train/b.png": "y", "images/extra/c.png": "y"},
        {"test/a.png": "x", "test/b.png": "y"},
        {"test/a.png": "test", "train/b.png": "train", "bus/c.png": "bus"},
    ],
)
def test_split_is_inferred_from_directories(tmp_path, expected):
    rows = "".join(f"{path},{label.split()[0]}\n" for path, label in expected.items())
    assert list_samples(write_file(create_files(tmp_path, *expected) / "l.csv", rows)) == expected


def test_row_selects_among_files_with_one_name(tmp_path):
    expected = {"train/cat/1.png": "cat", "train/dog/1.png": "dog", "test/dog/1.png": "dog (test)"}
    content = "file,label,split\n1.png,cat,train\n1.png,dog,train\n1.png,dog,test\n"
    assert (
        list_samples(write_file(create_files(tmp_path, *expected) / "l.csv", content)) == expected
    )


@pytest.mark.parametrize("cell", ["p{}/1.png", "1", "D:\\old\\p{}\\1.png"])
def test_repeated_file_name_is_resolved_by_directory(tmp_path, cell):
    expected = {f"images/p{index}/1.png": f"c{index % 2}" for index in range(40)}
    rows = "".join(f"{cell.format(index)},c{index % 2},p{index}\n" for index in range(40))
    path = write_file(create_files(tmp_path, *expected) / "l.csv", f"file,label,patient\n{rows}")
    assert list_samples(path) == expected
    with pytest.raises(DataError, match=r"'1.png' can be any of 'images/p0/1.png'.* and more"):
        load_dataset(write_file(path, "file,label\n1.png,a\n"))


def test_numeric_ids_are_not_confused_with_labels_or_row_numbers(tmp_path):
    create_files(tmp_path, "0.png", "1.png", "007.png", "8.png")
    path = write_file(tmp_path / "l.csv", ",Bild,label\n0,7,1\n1,8.0,0\n")
    assert list_samples(path) == {"007.png": "1", "8.png": "0"}


def test_paths_resolve_from_parent_or_image_directory(tmp_path):
    create_files(tmp_path, "data/img/a.png", "elsewhere/b.png")
    path = write_file(tmp_path / "data/l.csv", "data/img/a.png,x\n../elsewhere/b.png,y\n")
    assert [image.exists() for image in load_dataset(path).paths] == [True, True]
    write_file(path, "id,label\nb,y\n")
    assert load_dataset(path, image_directory=tmp_path / "elsewhere").paths == [
        tmp_path / "elsewhere/b.png"
    ]


def test_patterns_and_exclude_apply_to_label_file(read_table):
    content = "img/a.png\nimg/b c.png\nimg/d.png\n"
    dataset = read_table(content, label_pattern=r"/(\w)", group_pattern="^img", exclude="d.*")
    assert dataset.labels.tolist() == ["a", "b"]
    assert dataset.groups.tolist() == [0, 0]


def test_missing_image_stays_listed(read_table):
    assert read_table(CLEAN + "img/zz.png,x\n").paths[-2].name == "zz.png"


@pytest.mark.parametrize(
    ("extra", "message", "count"),
    [
        ("img/x.png,\n", "1 row.* no label, such as line 6", 4),
        ("Total,4\n", "1 row.* no image, such as line 6", 4),
        ("img/x.png,na\n", "both 'NA' and 'na'", 5),
    ],
)
def test_incomplete_rows_are_reported(read_table, extra, message, count):
    with pytest.warns(UserWarning, match=message):
        assert len(read_table(CLEAN + extra).paths) == count


MEASUREMENTS = "path,label\n" + "".join(f"img/{n}.png,{n}.5\n" for n in range(9)) + "img/a.png,3\n"
ERRORS = {
    "is empty": "",
    "no label column among '1'": "img/a.png\nimg/d.png\n",
    "no rows below its header": "path,label\n",
    "no label column among 'path', 'x', 'y'.*--label-column": "path,x,y\n" + format_rows("{},{},1"),
    "no label column among 'path', 'slide'": "path,slide\nimg/a.png,s1\n",
    "label: 'Class', 'Diagnosis'.*--label-column": "path,Class,Diagnosis\n"
    + format_rows("{},{},{index}"),
    "path: 'left', 'right'.*--path-column": "left,right,label\n" + format_rows("img/a.png,{},{}"),
    "split: 'split', 'subset'": append_columns("split,subset", ["train,test"] * 4),
    "line 3: the split column 'set' has the value 'ext'.*--split-column": append_columns(
        "set", ["train", "ext", "train", "test"]
    ),
    "line 2: the split column 'split' has the value '0'": append_columns("split", "0120"),
    "line 6: img/a.png is in the split test, but in train at .*line 2": append_columns(
        "split", ["train"] * 4
    )
    + "img/a.png,007,test\n",
    "line 6: img/a.png has the label 'x', but '007' at .*line 2": CLEAN + "img/a.png,x\n",
    "'1', '1.0' are one number": CLEAN.replace("NA", "1"),
    "has measurements.*'0.5', '1.5'.*--label-column": MEASUREMENTS,
    "line 3: the label is '#N/A'": CLEAN.replace("NA", "#N/A"),
    "line 6: the row has 3 cells; expected 2": CLEAN + "img/x.png,cat, small\n",
    "line 1: the row has 3 cells": "img/x.png,cat, small\n" + BODY,
    "line 6: the row has 4 cells": append_columns("note", [""] * 4) + "img/x.png,cat,small,\n",
    "line 6: the row has 3": CLEAN.replace("label", "label,note") + "img/x.png,cat, small\n",
    "line 6: the row has": CLEAN.replace("\n", ",\n") + "img/x.png,cat, small\n",
    "line 3: the row has 3 cells": "id,label\nimg/a,cat\nimg/d,cat, small\nimg/é,cat\n",
    "line 1: 'x p' can be one label or several columns": "img/a.png x p\nimg/d.png y q\n",
    "line 2: the split column '3' has the value 'ext'": "img/a.png,x,train\nimg/d.png,y,ext\n",
    "line 3: the split column 'phase'": append_columns("phase", ["train", "ext"] * 2),
    "line 2: a quote is not closed": CLEAN.replace("007", '"007'),
    "line 3: a quote is not closed": CLEAN.replace("NA", '"NA').replace(".png", ""),
    "none of the images.*--image-directory": CLEAN.replace("img/", "other/"),
    "no row with both": "path,label\nimg/a.png,\n",
    "line 2.*--encoding": "path,label\nimg/a.png,кот\n".encode("cp1251"),
    "line 5.*--encoding": CLEAN.encode("cp1252"),
    "cannot be decoded.*--encoding": CLEAN.encode("utf-16")[:-1],
    "line 2: invalid JSON": JSON_LINES.replace('"NA"', "NA"),
    "line 5: the JSON value is 3": JSON_LINES + "3\n",
    "not a directory or a label file": bytes(range(1, 256)),
}


@pytest.mark.parametrize("message", ERRORS)
def test_error_names_cause(read_table, message):
    with pytest.raises(DataError, match=message):
        read_table(ERRORS[message])


def test_options_resolve_errors(read_table):
    expected = [label for _, label in ROWS]
    assert read_table(CLEAN.encode("cp1252"), encoding="cp1252").labels.tolist() == expected
    content = "left,right,Class,Diagnosis\n" + format_rows("img/a.png,{},x,{}")
    dataset = read_table(content, path_column="right", label_column="diagnosis")
    assert dataset.labels.tolist() == expected
    assert len(read_table(MEASUREMENTS, label_column="label").paths) == 10
    with pytest.raises(DataError, match=r"--label-column.* is 'dx'; the columns.* 'path', 'label'"):
        read_table(CLEAN, label_column="dx")


def write_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return workbook


def test_workbook_with_title_numbers_and_merged_cells_is_read(tmp_path):
    create_files(tmp_path, "scans/001.png", "scans/002.png", "scans/003.png")
    rows = [["Study"], [], ["id", "label", "patient"], [1, 1.0, "p"], [2, "007"], [3, 1, "q"]]
    path = tmp_path / "labels.xlsx"
    workbook = write_workbook(path, notes=[["Checked by", "X"]], data=[[None, *r] for r in rows])
    workbook["data"].merge_cells("D4:D5")
    workbook.save(path)
    for dataset in (load_dataset(path), load_dataset(tmp_path)):
        assert [image.stem for image in dataset.paths] == ["001", "002", "003"]
        assert dataset.labels.tolist() == ["1", "007", "1"]
        assert dataset.groups.tolist() == [0, 0, 2]


def test_ambiguous_or_invalid_workbook_raises(tmp_path):
    path = create_files(tmp_path, "a.png") / "labels.xlsx"
    write_workbook(path, old=[["a.png", "#REF!"]], new=[["a.png", "y"]])
    with pytest.raises(DataError, match=r"sheets 'old', 'new'.*--sheet"):
        load_dataset(path)
    assert load_dataset(path, sheet="new").labels.tolist() == ["y"]
    with pytest.raises(DataError, match="sheet 'old', row 1: the label is '#REF!'"):
        load_dataset(path, sheet="old")
    with pytest.raises(DataError, match="not a readable workbook"):
        load_dataset(write_file(path, path.read_bytes()[:200]))


def test_size_limit_applies_to_text_file(tmp_path):
    path = write_file(tmp_path / "labels.csv", CLEAN)
    os.truncate(path, MAX_LABEL_FILE_BYTES + 1)
    with pytest.raises(DataError, match=r"200,000,001 bytes; the limit .* is 200,000,000"):
        load_dataset(path)


def test_size_limit_applies_to_decompressed_workbook(tmp_path):
    path = create_files(tmp_path, "a.png") / "labels.xlsx"
    write_workbook(path, data=[["a.png", "x"]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/padding.bin", bytes(MAX_LABEL_FILE_BYTES))
    assert path.stat().st_size < MAX_LABEL_FILE_BYTES
    with pytest.raises(DataError, match="the limit for a label file is 200,000,000"):
        load_dataset(path)


def test_one_long_label_does_not_multiply_memory(read_table):
    rows = [f"img/{index}.png,c{index % 3},g{index}\n" for index in range(5000)]
    content = f"path,label,group\nimg/a.png,{'x' * 20_000},{'y' * 20_000}\n{''.join(rows)}"
    read_table(CLEAN)
    tracemalloc.start()
    try:
        labels = read_table(content).encode_labels()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(labels.classes) == 4
    assert peak_bytes < 100 * len(content)
