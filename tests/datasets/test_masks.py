import pytest
from PIL import Image

from tests.datasets.builders import list_samples, write_masks, write_photographs


def expand_template(template):
    return {
        template.format(label=label, index=index): label
        for label in ("cat", "dog")
        for index in range(8)
    }


@pytest.mark.parametrize("value", [255, 3])
@pytest.mark.parametrize(
    ("image_template", "mask_template"),
    [
        ("{label}/Imgs/{index}.jpg", "{label}/Imgs/{index}.png"),
        ("{label}/{index}.png", "{label}/{index}_mask.png"),
        ("{label}/scan ({index}).png", "{label}/scan ({index})_mask_1.png"),
        ("{label}/{index}.png", "{label}/mask_{index}.png"),
        ("{label}/{index}_sat.jpg", "{label}/{index}_mask.png"),
        ("{label}/images/{index}.png", "{label}/masks/{index}.png"),
        ("{label}/{label}/{index}.png", "{label}/{label} GT/{index}.png"),
        ("{label}/{index}.png", "{label}/masks/{index}.png"),
        ("{label}/{index}.png", "masks/{label}{index}.png"),
        ("images/{label}/{index}.png", "annotations/{label}/{index}.png"),
        ("train/{label}/{index}.png", "ground_truth/{label}/{index}.png"),
    ],
)
def test_masks_are_omitted(tmp_path, image_template, mask_template, value):
    expected = expand_template(image_template)
    write_photographs(tmp_path, expected)
    write_masks(tmp_path, expand_template(mask_template), value)
    with pytest.warns(UserWarning, match="omitted 16 mask"):
        assert list_samples(tmp_path) == expected


@pytest.mark.parametrize(
    "classes",
    [
        ("mask", "no_mask"),
        ("with_mask", "without_mask"),
        ("masks", "gloves"),
        ("mask", "train"),
        ("mask", "train", "test"),
        ("mask", "train", "test", "bus"),
    ],
)
def test_photographs_of_masks_are_a_class(tmp_path, classes):
    expected = {f"{name}/{index}_{name}.jpg": name for name in classes for index in range(3)}
    write_photographs(tmp_path, expected)
    assert list_samples(tmp_path) == expected


def test_silhouettes_can_have_class_named_mask(tmp_path):
    expected = {f"{name}/{index}.png": name for name in ("mask", "hat") for index in range(3)}
    write_masks(tmp_path, expected)
    assert list_samples(tmp_path) == expected


def test_images_with_same_stem_are_kept(tmp_path):
    expected = expand_template("{label}/{index}.jpg") | expand_template("{label}/{index}.png")
    write_photographs(tmp_path, expected)
    write_masks(tmp_path, ["cat/0.png"])
    with Image.open(tmp_path / "cat/0.png") as image:
        image.save(tmp_path / "cat/0.jpg")
    assert list_samples(tmp_path) == expected


@pytest.mark.parametrize("mask_template", ["images/{label}{index}.png", "masks/{label}{index}.png"])
def test_id_refers_to_image_and_not_its_mask(tmp_path, mask_template):
    expected = expand_template("images/{label}{index}.jpg")
    write_photographs(tmp_path, expected)
    write_masks(tmp_path, expand_template(mask_template))
    rows = [f"{name},{label}" for name, label in expand_template("{label}{index}").items()]
    (tmp_path / "labels.csv").write_text("\n".join(["id,label", *rows]))
    assert list_samples(tmp_path / "labels.csv") == expected
