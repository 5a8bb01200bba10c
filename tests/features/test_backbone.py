"""The method deep, whose channels read the tokens of a pretrained backbone."""

import importlib.util
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import torch
from huggingface_hub.errors import EntryNotFoundError
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data
from transformers import AutoModel

from pyramatch import BackboneError, ImageClassifier, ImageEncoder, ImageError, load, read_image
from pyramatch.datasets.dataset import load_dataset
from pyramatch.descriptors.backbone.hub import find_revision, locate_backbone_files
from tests.backbones import NORMALIZATION, VIT, save_backbone
from tests.forks import run_in_child
from tests.reference_implementations import normalize_l2
from tests.synthetic_images import make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(5)
PHOTOGRAPH = read_image(data.astronaut(), color=True, max_side=56)
SMALL_VIT = {**VIT, "image_size": 56, "intermediate_size": 32}
# The global token, and the mean and the deviation in each of 1 + 4 cells.
VECTORS_PER_IMAGE = 11


def create_encoder(backbone, **options):
    return ImageEncoder("deep", backbone=backbone, backbone_side=56, **options)


def fit_classifier(backbone, **options):
    classifier = ImageClassifier("deep", backbone=backbone, backbone_side=56, **options)
    return classifier.fit(IMAGES, LABELS)


@pytest.fixture
def backbone_copy(backbone_directory, tmp_path):
    """A backbone directory that a test may modify."""
    return shutil.copytree(backbone_directory, tmp_path / "net")


@pytest.fixture
def hub_commits(tmp_path, monkeypatch):
    """The commit of each revision of lab/net, on a mock of the hub."""
    commits = {None: "aaa", "aaa": "aaa", "bbb": "bbb", "v2": "bbb"}
    for seed, commit in enumerate(["aaa", "bbb"]):
        save_backbone(tmp_path / commit, seed=seed)

    def download_file(source, name, revision):
        if source != "lab/net":
            raise OSError("404 Client Error.\n\nMore lines")
        if not (path := tmp_path / commits[revision] / name).exists():
            raise EntryNotFoundError(name)
        return str(path)

    monkeypatch.setattr("pyramatch.descriptors.backbone.hub.hf_hub_download", download_file)
    return commits


@pytest.mark.parametrize(
    ("model_type", "sizes", "prefix_token_count"),
    [
        ("dinov2", SMALL_VIT, 1),
        ("dinov2_with_registers", SMALL_VIT, 5),
        ("vit", SMALL_VIT | {"image_size": 28}, 1),
    ],
)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 3e-3), ("auto", 0.03)])
def test_features_are_global_token_and_moments_of_patch_tokens(
    tmp_path, model_type, sizes, prefix_token_count, precision, tolerance
):
    save_backbone(tmp_path, model_type, **sizes)
    pixels = (PHOTOGRAPH - NORMALIZATION["image_mean"]) / NORMALIZATION["image_std"]
    batch = torch.tensor(pixels.transpose(2, 0, 1)[None], dtype=torch.float32)
    options = {"interpolate_pos_encoding": True} if model_type == "vit" else {}
    output = AutoModel.from_pretrained(tmp_path)(batch, **options)
    tokens = output.last_hidden_state[0].detach().numpy()
    patch_tokens = tokens[prefix_token_count:]
    quadrants = patch_tokens.reshape(2, 2, 2, 2, -1)
    expected = [
        tokens[0],
        patch_tokens.mean(axis=0),
        patch_tokens.std(axis=0),
        *quadrants.mean(axis=(1, 3)).reshape(4, -1),
        *quadrants.std(axis=(1, 3)).reshape(4, -1),
    ]
    features = create_encoder(tmp_path, precision=precision).fit_transform([PHOTOGRAPH])
    vectors = normalize_l2(features.reshape(VECTORS_PER_IMAGE, -1), axis=1)
    assert_allclose(vectors, normalize_l2(np.array(expected), axis=1), atol=tolerance)


@pytest.mark.parametrize(
    ("model_type", "sizes", "token_width"),
    [
        ("resnet", {"depths": [1], "hidden_sizes": [24], "embedding_size": 8}, 24),
        ("siglip_vision_model", SMALL_VIT, 32),
        ("clip", {"vision_config": SMALL_VIT, "text_config": {**VIT, "intermediate_size": 8}}, 32),
    ],
)
def test_other_architectures_give_features(tmp_path, model_type, sizes, token_width):
    save_backbone(tmp_path, model_type, **sizes)
    features = create_encoder(tmp_path).fit_transform(IMAGES[:2])
    assert features.shape == (2, VECTORS_PER_IMAGE * token_width)
    assert not np.allclose(features[0], features[1])


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"coder": "fisher", "dictionary": "gmm", "dictionary_size": 2, "components": 8},
        {"channels": "patches", "coder": "vq", "dictionary_size": 8, "kernel": "intersection"},
        {"channels": "sift,global"},
    ],
    ids=str,
)
def test_tokens_support_coders_and_kernels_of_other_descriptors(backbone_directory, overrides):
    assert fit_classifier(backbone_directory, **overrides).score(IMAGES, LABELS) == 1


def test_n_jobs_changes_neither_features_nor_torch_thread_count(backbone_directory):
    thread_count = torch.get_num_threads()
    expected = create_encoder(backbone_directory, n_jobs=1).fit_transform(IMAGES)
    assert_array_equal(create_encoder(backbone_directory, n_jobs=2).fit_transform(IMAGES), expected)
    assert torch.get_num_threads() == thread_count
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(torch.get_num_threads).result() == thread_count


def test_unreadable_image_does_not_affect_rest_of_batch(backbone_directory):
    classifier = fit_classifier(backbone_directory)
    results = list(classifier._model.iterate_scores([IMAGES[0], b"junk", *IMAGES[1:6]], 1))
    assert isinstance(results.pop(1), ImageError)
    assert_allclose(results, classifier.decision_function(IMAGES[:6]), atol=0.01)


def test_model_is_pinned_to_hub_commit(hub_commits, tmp_path):
    classifier = fit_classifier("lab/net")
    classifier.save(tmp_path / "model")
    hub_commits[None] = "bbb"
    expected = classifier.decision_function(IMAGES)
    assert_array_equal(load(tmp_path / "model").decision_function(IMAGES), expected)
    assert find_revision("lab/net").commit == "bbb"
    assert find_revision("lab/net@aaa").commit == "aaa"
    hub_commits["aaa"] = "bbb"
    with pytest.raises(BackboneError, match=r"trained with revision \w{12} of lab/net"):
        load(tmp_path / "model")


@pytest.mark.parametrize("file_name", ["model.safetensors", "preprocessor_config.json"])
def test_load_rejects_modified_backbone_directory(backbone_copy, tmp_path, file_name):
    fit_classifier(backbone_copy).save(tmp_path / "model")
    with (backbone_copy / file_name).open("ab") as file:
        file.write(b" ")
    with pytest.raises(BackboneError, match="but the model was trained with revision"):
        load(tmp_path / "model")


def test_relative_backbone_path_is_saved_as_absolute(backbone_copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_classifier(backbone_copy.name).save("model")
    monkeypatch.chdir(tmp_path.anchor)
    load(tmp_path / "model")


def test_environment_variable_locates_moved_backbone(backbone_copy, tmp_path, monkeypatch):
    classifier = fit_classifier(backbone_copy)
    classifier.save(tmp_path / "model")
    expected = classifier.predict_proba(IMAGES)
    new_directory = backbone_copy.rename(tmp_path / "moved")
    with pytest.raises(BackboneError, match="set PYRAMATCH_BACKBONE to the directory"):
        load(tmp_path / "model")
    monkeypatch.setenv("PYRAMATCH_BACKBONE", str(new_directory))
    assert_array_equal(load(tmp_path / "model").predict_proba(IMAGES), expected)


def test_pickle_does_not_contain_network(backbone_directory):
    assert b"torch" not in pickle.dumps(fit_classifier(backbone_directory))


def test_training_ignores_backbone_environment_variable(backbone_copy, tmp_path, monkeypatch):
    expected = create_encoder(backbone_copy).fit_transform([PHOTOGRAPH])
    monkeypatch.setenv("PYRAMATCH_BACKBONE", str(save_backbone(tmp_path / "other", seed=1)))
    assert_array_equal(create_encoder(backbone_copy).fit_transform([PHOTOGRAPH]), expected)


def remove_weight(directory):
    weights = safetensors.numpy.load_file(directory / "model.safetensors")
    del weights["layernorm.bias"]
    safetensors.numpy.save_file(weights, directory / "model.safetensors")


def require_custom_code(directory):
    (directory / "custom.py").write_text("raise SystemExit('the custom code ran')")
    classes = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    (directory / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))


@pytest.mark.parametrize(
    ("corrupt_backbone", "message"),
    [
        (shutil.rmtree, "is not a directory"),
        (lambda path: (path / "model.safetensors").unlink(), "cannot read model.safetensors"),
        (lambda path: (path / "model.safetensors").write_text("junk"), "cannot use"),
        (lambda path: (path / "preprocessor_config.json").write_text("{}"), "lacks 'image_mean'"),
        (lambda path: (path / "preprocessor_config.json").unlink(), "no image processor"),
        (lambda path: (path / "preprocessor_config.json").write_text("{"), "cannot read prep"),
        (lambda path: (path / "config.json").write_text("[]"), "expected a JSON object"),
        (remove_weight, "lacks 1 weights, such as layernorm.bias"),
        (require_custom_code, "custom code"),
        (lambda path: save_backbone(path, "bert", **SMALL_VIT), "cannot use"),
        (lambda path: save_backbone(path, "vit_mae", **SMALL_VIT), "tokens are random"),
    ],
)
def test_unusable_backbone_raises_one_line_error(backbone_copy, corrupt_backbone, message):
    corrupt_backbone(backbone_copy)
    with pytest.raises(BackboneError, match=message) as error:
        create_encoder(backbone_copy).fit(IMAGES)
    assert "\n" not in str(error.value)


@pytest.mark.usefixtures("hub_commits")
def test_processor_file_is_downloaded_only_if_missing(tmp_path, monkeypatch):
    revision = find_revision("lab/net")
    path = tmp_path / "aaa/preprocessor_config.json"
    content = path.read_bytes()
    requested_names = []

    def download_file(source, name, revision):
        requested_names.append(name)
        if name == path.name:
            path.write_bytes(content)
        return path.with_name(name)

    monkeypatch.setattr("pyramatch.descriptors.backbone.hub.hf_hub_download", download_file)
    locate_backbone_files(revision)
    assert requested_names == ["config.json", "model.safetensors"]
    path.unlink()
    assert locate_backbone_files(revision).processor_file == path.name


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_forked_child_runs_backbone_after_parent_used_openmp(backbone_directory):
    encoder = ImageEncoder("deep", backbone=backbone_directory, backbone_side=448, n_jobs=1)
    expected = encoder.fit(IMAGES[:2]).transform(IMAGES[:4])
    torch.ones(10**6).isfinite()  # This starts the OpenMP threads.
    assert run_in_child(lambda: np.array_equal(encoder.transform(IMAGES[:4]), expected))


@pytest.mark.usefixtures("hub_commits")
def test_unknown_hub_id_reports_first_line_of_hub_error():
    with pytest.raises(BackboneError, match=r"lab/nett is not a directory.*404 Client Error.$"):
        create_encoder("lab/nett").fit(IMAGES)


def test_error_without_torch_gives_install_command(backbone_directory, tmp_path, monkeypatch):
    fit_classifier(backbone_directory).save(tmp_path / "model")
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "torch" else find_spec(name)
    )
    message = r'needs torch; .*pip install "\.\[deep\]"'
    with pytest.raises(BackboneError, match=message):
        ImageEncoder("deep").fit(IMAGES)
    with pytest.raises(BackboneError, match=message):
        load(tmp_path / "model")


def test_default_backbone_accuracy_on_scenes(shared_directory):
    try:
        find_revision("facebook/dinov2-small")
    except BackboneError as error:
        pytest.skip(str(error))
    scenes = load_dataset(shared_directory / "data/scene15-sample")
    remainders = np.arange(len(scenes.paths)) % 10
    training = scenes.subset(remainders == 0)
    testing = scenes.subset(remainders == 5)
    classifier = ImageClassifier("deep").fit(training.paths, training.labels)
    assert classifier.score(testing.paths, testing.labels) > 0.85
