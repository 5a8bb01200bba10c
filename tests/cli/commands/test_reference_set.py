import pytest

from pyramatch import ReferenceSet, load_dataset
from pyramatch.config.settings import Settings
from tests.synthetic_images import ANGLES, write_stripes, write_voc


@pytest.mark.parametrize(
    ("directories", "expected_prefixes"),
    [(["a/data", "voc"], ["data", "voc"]), (["a/data", "b/data"], ["a/data", "b/data"])],
)
def test_classes_of_several_datasets_are_prefixed_and_test_images_are_omitted(
    run_cli, tmp_path, directories, expected_prefixes
):
    write_stripes(tmp_path / "a/data/train", 2, seed=1)
    write_stripes(tmp_path / "a/data/test", 5, seed=2)
    write_stripes(tmp_path / "b/data", 2, seed=3)
    write_voc(tmp_path / "voc", train=20)
    data_paths = [tmp_path / directory for directory in directories]
    output = tmp_path / "references"
    status, stdout, _ = run_cli("reference-set", *data_paths, "-o", output, "--per-class", 2)
    assert status == 0
    assert stdout.endswith(f"\nSaved 12 references of 6 classes as {output}\n")
    references = ReferenceSet.load(output)
    expected_classes = [f"{prefix}/{name}" for prefix in expected_prefixes for name in ANGLES]
    assert references.classes.tolist() == expected_classes
    assert not references.contains(load_dataset(tmp_path / "a/data/test").paths).any()


def test_default_max_side_equals_that_of_settings(run_cli):
    _, stdout, _ = run_cli("reference-set", "--help")
    assert f"longest side. [default: {Settings.max_side}]" in " ".join(stdout.split())
