"""Complete methods on a PyTorch device match the compiled path."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pyramatch
from pyramatch import HardwareError, ImageClassifier, ImageEncoder
from pyramatch._runtime.context import use_execution_context
from pyramatch._torch import gram, pooling
from pyramatch.config.presets import METHODS
from pyramatch.descriptors.sift import SiftGrid
from pyramatch.kernels import pyramid_kernel
from pyramatch.pooling.pyramid import CodePyramid
from tests.synthetic_images import FAST_OPTIONS, FAST_SETTINGS, make_labeled_stripes, tint_images

GRAY_IMAGES, LABELS = make_labeled_stripes(4)
IMAGES = tint_images(GRAY_IMAGES, np.random.default_rng(0).uniform(0.5, 1, (len(LABELS), 3)))
#: The last two have no patch at the lower resolutions.
TEST_IMAGES = [
    *make_labeled_stripes(1, seed=1)[0],
    IMAGES[0],
    IMAGES[1][:20, :40],
    IMAGES[2][:30, :14],
]
METHOD_VARIANTS = [
    *((method, {}) for method in METHODS),
    ("hsmk", {"flips": "on", "turns": "on", "scales": 2, "whitening": 0}),
    ("llc", {"pooling": "signed-sum", "coder": "omp", "components": 20, "position": 1}),
    ("fisher", {"channels": "sift,color,tone,detail", "max_side": 30, "flips": "off"}),
    ("deep", {"coder": "vlad", "components": 8, "dictionary_size": 4}),
]


@pytest.fixture(params=METHOD_VARIANTS, ids=str)
def fitted_encoder(request, fast_settings):
    method, settings = request.param
    encoder = ImageEncoder(method, n_jobs=1, precision="float32", **fast_settings | settings)
    return encoder.fit(IMAGES, LABELS)


def test_features_match_compiled_path(fitted_encoder, device, request, monkeypatch):
    expected = fitted_encoder.transform(TEST_IMAGES)
    # A backbone must be loaded before `strict_device` changes the default device.
    fitted_encoder.set_params(device=device).transform(TEST_IMAGES[:1])
    request.getfixturevalue("strict_device")
    # Computing SIFT on the host now fails.
    monkeypatch.setattr(SiftGrid, "compute_descriptors", None)
    errors = np.linalg.norm(fitted_encoder.transform(TEST_IMAGES) - expected, axis=1)
    # A near tie can assign one of the few patches to another codeword, or flip an int8 rounding.
    assert (errors <= 0.02 * np.linalg.norm(expected, axis=1)).all()


@pytest.mark.parametrize("method", ["hsmk", "fisher"])
def test_features_are_independent_of_batch_size_and_thread_count(method, device, monkeypatch):
    images, _ = make_labeled_stripes(15)
    encoder, threaded_encoder = (
        ImageEncoder(method, device=device, n_jobs=n_jobs, **FAST_SETTINGS).fit(IMAGES)
        for n_jobs in (1, 2)
    )
    expected = encoder.transform(images)
    get_max_matrix_size = Mock(return_value=50_000)
    monkeypatch.setattr(pooling, "get_max_matrix_size", get_max_matrix_size)
    actual = threaded_encoder.transform(images)
    get_max_matrix_size.assert_called()
    assert_allclose(actual, expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize("method", ["hsmk", "auto"])
def test_model_is_portable_between_devices(method, device, tmp_path, monkeypatch):
    compute_torch_gram = Mock(wraps=gram.compute_torch_gram)
    monkeypatch.setattr(pyramid_kernel, "compute_torch_gram", compute_torch_gram)
    probabilities = []
    for training_device, loading_device in [("cpu", device), (device, "cpu")]:
        compute_torch_gram.reset_mock()
        classifier = ImageClassifier(method, device=training_device, **FAST_SETTINGS)
        with use_execution_context(None, "cpu", min_remote_gram_rows=5, device_tile_size=5):
            classifier.fit(IMAGES, LABELS)
        assert compute_torch_gram.called == (training_device == device)
        classifier.save(tmp_path / "model")
        loaded_classifier = pyramatch.load(tmp_path / "model", device=loading_device)
        assert_array_equal(loaded_classifier.predict(IMAGES), LABELS)
        probabilities.append(classifier.predict_proba(TEST_IMAGES))
        probabilities.append(loaded_classifier.predict_proba(TEST_IMAGES))
    assert_allclose(probabilities[1:], probabilities[:-1], atol=0.01)


def test_train_command_reports_unavailable_device_in_one_line(run_cli, stripes_directory, tmp_path):
    options = ["--method", "hsmk", *FAST_OPTIONS, "--device", "cuda:99"]
    status, stdout, stderr = run_cli("train", stripes_directory, "-o", tmp_path / "model", *options)
    assert status == 1
    assert stdout == ""
    assert len(stderr.splitlines()) == 1
    assert "not available" in stderr


def test_train_and_predict_commands_use_device(
    run_cli, stripes_directory, device, tmp_path, monkeypatch
):
    # Pooling on the host now fails.
    monkeypatch.setattr(CodePyramid, "add", None)
    model_path = tmp_path / "model"
    options = ["--method", "hsmk", *FAST_OPTIONS, "--device", device]
    status, _, _ = run_cli("train", stripes_directory, "-o", model_path, *options)
    assert status == 0
    _, stdout, _ = run_cli(
        "predict",
        model_path,
        stripes_directory / "upright",
        "--format",
        "jsonl",
        "--device",
        device,
    )
    assert stdout.count('"label": "upright"') == 8


def test_device_out_of_memory_raises_hardware_error(device, monkeypatch):
    monkeypatch.setattr(pooling, "SiftBatch", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(HardwareError, match="out of memory"):
        ImageClassifier("bof", device=device, **FAST_SETTINGS).fit(IMAGES, LABELS)
