import re
from types import SimpleNamespace

import numpy as np
import pytest

from pyramatch import DataError, HardwareError, ImageClassifier, ImageEncoder, SettingError
from pyramatch.config.overrides import apply_overrides
from pyramatch.training import resources
from pyramatch.training.resources import check_resources
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

# Reading one of these files would raise `ImageError`.
ABSENT_IMAGES = ["absent.png"] * 500
ABSENT_LABELS = [0, 1] * 250


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """The bytes of memory and of free disk space that the checks see. A test may change them."""
    limits = SimpleNamespace(memory=16 * 10**9, disk=10**13)
    monkeypatch.setattr(resources, "get_memory_limit", lambda: limits.memory)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=limits.disk))
    return limits


@pytest.mark.parametrize(
    ("image_count", "class_count", "method", "overrides", "suggested_name"),
    [
        (20_000, 10_000, "auto", {}, "dictionary_size"),
        (8_000, 6_000, "auto", {}, "dictionary_size"),
        (50_000, 10, "hsmk", {"exact_limit": 10**6}, "exact_limit"),
        # This head cannot be trained out of core.
        (
            20_000,
            10,
            "hsmk-sc",
            {"exact_limit": 10**6, "head": "kernel_svm", "levels": 4},
            "dictionary_size",
        ),
        (500, 10, "hsmk", {"dictionary_samples": 10**8}, "dictionary_samples"),
        (500, 10, "auto", {"dictionary_samples": 10**8}, "dictionary_samples"),
        (10, 2, "bof", {"dictionary": "l1", "dictionary_size": 100_000}, "dictionary_size"),
    ],
)
def test_memory_error_suggests_settings_that_pass(
    image_count, class_count, method, overrides, suggested_name
):
    with pytest.raises(HardwareError, match=rf"there is 16.0 GB; set .*{suggested_name}=") as error:
        check_resources(image_count, class_count, apply_overrides(method, overrides))
    assignments = re.findall(r"(\w+)=(\d+)", str(error.value).partition("; set ")[2])
    suggested = overrides | {name: int(value) for name, value in assignments}
    check_resources(image_count, class_count, apply_overrides(method, suggested))


@pytest.mark.parametrize("estimator_type", [ImageClassifier, ImageEncoder])
def test_dictionary_memory_is_checked_before_images_are_read(estimator_type):
    with pytest.raises(HardwareError, match="dictionary_samples=100000000"):
        estimator_type("hsmk", dictionary_samples=10**8).fit(ABSENT_IMAGES, ABSENT_LABELS)


def test_dictionary_memory_is_bounded_by_patch_count():
    check_resources(10, 2, apply_overrides("hsmk", {"dictionary_samples": 10**8}))


def test_class_limit_is_checked():
    with pytest.raises(DataError, match="10001 classes"):
        check_resources(20_002, 10_001, apply_overrides("bof", {}))


def test_head_is_checked_before_images_are_read():
    with pytest.raises(SettingError, match=r"head=kernel_svm .* exact_limit=0"):
        ImageClassifier("hsmk", head="kernel_svm", exact_limit=0).fit(ABSENT_IMAGES, ABSENT_LABELS)


def test_disk_space_is_checked_before_images_are_read(machine):
    machine.disk = 10**6
    with pytest.raises(HardwareError, match=r"500 images need .* on disk .*PYRAMATCH_SPILL_DIR"):
        ImageClassifier(exact_limit=0).fit(ABSENT_IMAGES, ABSENT_LABELS)


def test_spill_directory_is_checked_before_images_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("PYRAMATCH_SPILL_DIR", str(tmp_path / "absent"))
    with pytest.raises(HardwareError, match="expected a writable directory"):
        ImageClassifier(exact_limit=0).fit(ABSENT_IMAGES, ABSENT_LABELS)


def test_train_command_checks_memory_before_images_are_read(
    machine, run_cli, stripes_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "pyramatch.images.load.decode", lambda *args, **kwargs: pytest.fail("decoded")
    )
    machine.memory = 10**6
    status, _, stderr = run_cli("train", stripes_directory, "-o", tmp_path / "model")
    assert status == 1
    assert "of memory" in stderr


def test_memory_is_checked_again_if_skipped_images_change_solver(machine):
    machine.memory = 400_000
    images = [*np.random.default_rng(0).integers(0, 256, (200, 16, 16), np.uint8), b"junk"]
    overrides = {"dictionary_size": 8, "dictionary_samples": 100, "exact_limit": 200}
    check_resources(201, 2, apply_overrides("bof", overrides))
    with (
        pytest.warns(UserWarning, match="image 200"),
        pytest.raises(HardwareError, match="training on 200 images"),
    ):
        ImageClassifier("bof", **overrides).fit(images, np.arange(201) % 2, strict=False)


def test_first_shard_determines_disk_space_of_sparse_codes(machine):
    machine.disk = 36 * 300
    overrides = FAST_SETTINGS | {"exact_limit": 0}
    check_resources(36, 3, apply_overrides("hsmk", overrides))
    with pytest.raises(HardwareError, match="on disk"):
        ImageClassifier("hsmk", **overrides).fit(*make_labeled_stripes(12))


def test_encode_command_checks_memory_for_gram_and_disk_for_output(
    machine, run_cli, model_path, stripes_directory, tmp_path
):
    output_path = tmp_path / "features.npz"
    command = ("encode", model_path, stripes_directory, "-o", output_path)
    machine.memory = 8 * 24**2 - 1
    status, _, stderr = run_cli(*command, "--gram")
    assert status == 1
    assert "omit --gram" in stderr
    status, _, _ = run_cli(*command)
    assert status == 0

    with np.load(output_path) as file:
        # The spill file is on the same disk as the output.
        machine.disk = 2 * file["features"].nbytes - 1
    status, _, stderr = run_cli(*command)
    assert status == 1
    assert "on disk" in stderr
