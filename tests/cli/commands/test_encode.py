import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import ImageClassifier, ImageEncoder, load_dataset
from pyramatch.features.batching import iterate_feature_batches
from tests.synthetic_images import ANGLES, FAST_OPTIONS, FAST_SETTINGS


def test_archive_has_named_columns_and_survives_failed_run(
    run_cli, stripes_directory, classifier, model_path, tmp_path
):
    output = tmp_path / "features"
    status, _, _ = run_cli("encode", model_path, stripes_directory / "across", "-o", output)
    assert status == 0
    status, _, _ = run_cli("encode", model_path, tmp_path / "absent.png", "-o", output)
    assert status == 1
    feature_count, last_name = {
        "hsmk": (1512, "sift_r2_l2_c15_23"),
        "auto": (36660, "pixels_r0_l1_mass_c3_11"),
    }[classifier.method]
    with np.load(output) as archive:
        assert archive["features"].shape == (8, feature_count)
        assert len(archive["columns"]) == feature_count
        assert archive["columns"][-1] == last_name


def test_model_is_never_overwritten(run_cli, stripes_directory, model_path):
    _, _, stderr = run_cli("encode", model_path, stripes_directory, "-o", model_path)
    assert "one of the inputs" in stderr


def test_reference_descriptors_equal_those_of_encoder(
    run_cli, stripes_directory, references_path, tmp_path
):
    model = tmp_path / "model"
    output = tmp_path / "features.npz"
    broken_image = tmp_path / "broken.png"
    broken_image.touch()
    run_cli("train", stripes_directory, "-o", model, "--references", references_path, *FAST_OPTIONS)
    status, _, stderr = run_cli("encode", model, broken_image, stripes_directory, "-o", output)
    assert status == 1
    assert stderr.count("broken.png") == 1

    dataset = load_dataset(stripes_directory)
    encoder = ImageEncoder("reference", references=references_path, **FAST_SETTINGS)
    encoder.fit(dataset.paths, dataset.labels)
    with np.load(output) as archive:
        assert archive["columns"].tolist() == list(ANGLES)
        assert archive["paths"].tolist() == list(map(str, dataset.paths))
        assert_array_equal(archive["features"], encoder.transform(dataset.paths))


@pytest.mark.parametrize("method", ["auto", "hsmk", "reference"])
def test_gram_matrix_of_several_batches_equals_that_of_encoder(
    run_cli, stripes_directory, tmp_path, monkeypatch, method
):
    dataset = load_dataset(stripes_directory)
    model = tmp_path / "model"
    output = tmp_path / "features.npz"
    ImageClassifier(method, **FAST_SETTINGS).fit(dataset.paths, dataset.labels).save(model)
    encoder = ImageEncoder(method, **FAST_SETTINGS).fit(dataset.paths, dataset.labels)
    expected = encoder.gram(dataset.paths)

    iterate_small_batches = functools.partial(iterate_feature_batches, batch_size=5)
    monkeypatch.setattr("pyramatch.model.iterate_feature_batches", iterate_small_batches)
    status, _, _ = run_cli("encode", model, "absent.png", stripes_directory, "-o", output, "--gram")
    assert status == 1
    with np.load(output) as archive:
        assert archive["paths"].tolist() == list(map(str, dataset.paths))
        assert_allclose(archive["gram"], expected, rtol=1e-6)
