"""Device selection, device slots, and the fixture that emulates a GPU's placement rules."""

import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from pyramatch import HardwareError, ImageClassifier, SettingError
from pyramatch._runtime.torch_device import acquire_device_slot, to_host, upload
from tests.forks import run_in_child
from tests.synthetic_images import make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(4)


def test_unavailable_gpu_raises_hardware_error():
    with pytest.raises(HardwareError, match=r"cuda:\d+ is not available: .*PyTorch"):
        ImageClassifier(device=f"cuda:{torch.cuda.device_count()}").fit(IMAGES, LABELS)


def test_unknown_device_raises_setting_error():
    with pytest.raises(SettingError, match="must be cpu, cuda"):
        ImageClassifier(device="gpu").fit(IMAGES, LABELS)


def test_missing_pytorch_error_names_gpu_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(HardwareError, match=r"pyramatch\[gpu\]"):
        ImageClassifier(device="cuda").fit(IMAGES, LABELS)


def test_forked_child_acquires_device_slot():
    def acquire_slot():
        with acquire_device_slot():
            return True

    with acquire_device_slot(), acquire_device_slot():
        assert run_in_child(acquire_slot)


@pytest.mark.parametrize(
    "invalid_operation",
    [np.asarray, lambda tensor: tensor[np.arange(2)], lambda tensor: tensor + torch.ones(3)],
    ids=["convert_to_array", "index_by_array", "add_tensor_on_default_device"],
)
def test_strict_device_rejects_placement_errors(strict_device, invalid_operation):
    tensor = upload(np.ones(3), strict_device)
    assert_array_equal(to_host(tensor), 1)
    with pytest.raises((AssertionError, RuntimeError)):
        invalid_operation(tensor)
