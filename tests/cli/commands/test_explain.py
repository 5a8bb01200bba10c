import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pyramatch import ImageClassifier, load
from tests.synthetic_images import (
    ANGLES,
    FAST_OPTIONS,
    FAST_SETTINGS,
    make_labeled_stripes,
    write_stripes,
)


@pytest.mark.parametrize(
    ("options", "expected_label", "expected_sign"),
    [([], "across", 1), (["--label", "upright"], "upright", -1)],
)
def test_positive_contribution_is_blue_and_negative_is_red(
    run_cli, model_path, stripes_directory, tmp_path, options, expected_label, expected_sign
):
    image = stripes_directory / "across/00.png"
    output = tmp_path / "plot.png"
    status, stdout, stderr = run_cli("explain", model_path, image, "-o", output, *options)
    assert status == 0
    assert stderr == ""
    assert stdout.startswith(f"{expected_label}:")
    with Image.open(output) as plot:
        center = np.asarray(plot, float)[120:320, 500:700]
    assert np.sign((center[..., 2] - center[..., 0]).mean()) == expected_sign


def test_reference_class_name_is_printed_verbatim(run_cli, stripes_directory, tmp_path):
    images, _ = make_labeled_stripes(4)
    labels = np.repeat(["$^$ 猫", "b", "c"], 4)
    model = tmp_path / "model"
    ImageClassifier("reference", **FAST_SETTINGS).fit(images, labels).save(model)
    image = stripes_directory / "across/00.png"
    status, stdout, stderr = run_cli("explain", model, image, "-o", tmp_path / "plot.png")
    assert status == 0
    assert stderr == ""
    assert stdout.splitlines()[2].startswith("$^$ 猫")


def test_class_name_that_is_not_utf8(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_stripes(Path("data"), 5)
    name = os.fsdecode(b"caf\xe9")
    try:
        Path("data/across").rename(f"data/{name}")
    except OSError:
        pytest.skip("the file system requires UTF-8 names")
    status, _, _ = run_cli("train", "data", "-o", "model", "--method", "bof", *FAST_OPTIONS)
    assert status == 0
    assert load("model").classes_.tolist() == [name, *list(ANGLES)[1:]]
    status, _, _ = run_cli("explain", "model", f"data/{name}/00.png", "-o", "plot.png")
    assert status == 0
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")
