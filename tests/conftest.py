import sys
from pathlib import Path

import pytest
from hypothesis import settings
from skimage import data

import pyramatch
from pyramatch._simd import jit
from pyramatch.cli.app import main
from tests.backbones import save_backbone
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes, write_stripes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# Otherwise the compilation notice would appear in the output of whichever test compiles first.
jit._NOTICE.has_reported = True


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    """Give each test its own cache directory, so that none touches the user's."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PYRAMATCH_CACHE_DIR", str(directory))
    monkeypatch.delenv("PYRAMATCH_CACHE_GB", raising=False)
    monkeypatch.delenv("PYRAMATCH_SPILL_DIR", raising=False)
    return directory


@pytest.fixture(scope="session")
def shared_directory():
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data" / "scene15-sample").is_dir():
        pytest.skip("the sample data is not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def photograph():
    return pyramatch.read_image(data.astronaut(), max_side=160)


@pytest.fixture(scope="session")
def sift_samples(photograph):
    """Return descriptors in grid order, and 200 codewords learned from another image."""
    training_descriptors = pyramatch.dense_sift(data.camera(), step=6)[0]
    codewords = pyramatch.KMeansDictionary(200, max_iter=3).fit(training_descriptors).components_
    return pyramatch.dense_sift(photograph)[0][5000:10_000], codewords


@pytest.fixture(scope="session")
def stripes_directory(tmp_path_factory):
    return write_stripes(tmp_path_factory.mktemp("stripes"), per_class=8)


@pytest.fixture(scope="session", params=["auto", "hsmk"])
def classifier(request):
    """Return a classifier with int8 weights, or one with support vectors."""
    return pyramatch.ImageClassifier(request.param, **FAST_SETTINGS).fit(*make_labeled_stripes(8))


@pytest.fixture(scope="session")
def model_path(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "stripes.pyramatch"
    classifier.save(path)
    return path


@pytest.fixture(scope="session")
def backbone_directory(tmp_path_factory):
    """Return the directory of a tiny DINOv2 with random weights."""
    return save_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture
def fast_settings(backbone_directory):
    """Return settings with which every method trains in under a second."""
    return {**FAST_SETTINGS, "backbone": str(backbone_directory), "backbone_side": 56}


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that runs a command and returns its status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pyramatch", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run
