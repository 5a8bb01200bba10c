import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import PyramatchError, load
from pyramatch.config.settings import CONSTRAINTS, LEGACY_VALUES, Settings
from tests.config.random_settings import IMAGES, SETTING_VALUES, draw_overrides, fit_classifier

FORMAT_1_RECORD = Path(__file__).parents[1] / "saved/format-1/linear.json"


def test_exactly_the_settings_added_after_format_1_have_legacy_values():
    format_1_settings = json.loads(FORMAT_1_RECORD.read_text())["settings"]
    assert LEGACY_VALUES.keys() == CONSTRAINTS.keys() - format_1_settings.keys()


def test_legacy_values_are_valid():
    assert LEGACY_VALUES.items() <= vars(Settings(**LEGACY_VALUES)).items()


def test_diff_returns_values_of_first_operand():
    assert Settings(step=2, C=3).diff(Settings(step=4, C=3)) == {"step": 2}


def test_importing_settings_does_not_import_numpy():
    script = "import sys, pyramatch.config.overrides; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_random_overrides_cover_every_setting():
    assert [name for name in CONSTRAINTS if not SETTING_VALUES[name]] == ["backbone"]


@pytest.mark.parametrize("seed", range(24))
def test_accepted_settings_give_usable_model(seed, backbone_directory, tmp_path):
    method, overrides = draw_overrides(np.random.default_rng(seed), backbone_directory)
    try:
        classifier = fit_classifier(method, overrides)
    except PyramatchError as error:
        # Only these two causes depend on the images.
        if re.search(r"for one patch|dof=auto fits them", str(error)):
            return
        raise
    classifier.save(tmp_path / "model")
    probabilities = load(tmp_path / "model").predict_proba(IMAGES[::3])
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities, classifier.predict_proba(IMAGES[::3]))
