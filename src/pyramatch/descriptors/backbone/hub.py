"""Finds a pretrained backbone's files, and identifies their revision by a digest."""

import contextlib
import hashlib
import importlib.util
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

lazy from huggingface_hub import hf_hub_download
lazy from huggingface_hub.errors import EntryNotFoundError

from pyramatch.errors import BackboneError

INSTALL_HINT = 'in pyramatch\'s directory, run: pip install ".[deep]"'
#: The environment variable with a directory to search before the source that a model records.
DIRECTORY_VARIABLE = "PYRAMATCH_BACKBONE"

_REQUIRED_PACKAGES = ("torch", "transformers")
_CONFIG_FILE = "config.json"
# Weights are read only from safetensors, so a backbone cannot contain a pickle or code.
_WEIGHTS_FILE = "model.safetensors"
_PROCESSOR_FILE = "processor_config.json"
_PREPROCESSOR_FILE = "preprocessor_config.json"


class Revision(NamedTuple):
    """The identity of the backbone files with which a model was trained."""

    #: A Hugging Face id, or a directory's absolute path.
    source: str
    #: None for a directory.
    commit: str | None
    #: SHA-256 over the configuration, the image processor's settings and the weights.
    digest: str


class BackboneFiles(NamedTuple):
    """The directory of a backbone, and the source of its input normalization."""

    directory: Path
    #: The name of the file that holds the image processor's settings.
    processor_file: str
    #: False for a saved model whose training applied only `image_mean` and `image_std`.
    uses_processor: bool = True

    def read_processor_settings(self) -> dict[str, Any]:
        """Return the keyword arguments of the image processor."""
        settings = _read_json(self.directory / self.processor_file)
        nested_settings: dict[str, Any] = settings.get("image_processor", settings)
        return nested_settings


def find_revision(name: str) -> Revision:
    """Return the current revision of `name`, which is a directory, an id or id@revision."""
    _require_extra()
    if (directory := Path(name).expanduser()).is_dir():
        source, commit = str(directory.resolve()), None
    elif directory.is_absolute() or name.startswith("."):
        raise BackboneError(f"the backbone {name} is not a directory")
    else:
        source, _, requested_revision = name.partition("@")
        directory = _download_model(source, requested_revision or None)
        commit = directory.name
        _download_processor_files(source, commit)
    digests = _compute_digests(directory)
    return Revision(source, commit, digests[_select_files(directory)])


def locate_backbone_files(revision: Revision) -> BackboneFiles:
    """Return the files that have the digest of `revision`, downloading them if necessary."""
    _require_extra()
    for directory in _list_candidate_directories(revision):
        digests = _compute_digests(directory)
        for files, digest in digests.items():
            if digest == revision.digest:
                return files
    raise BackboneError(
        f"the backbone in {directory} is revision {digests[_select_files(directory)][:12]}, but "
        f"the model was trained with revision {revision.digest[:12]} of {revision.source}; "
        "restore that, or train again"
    )


def _list_candidate_directories(revision: Revision) -> Iterator[Path]:
    """Yield the directories that can contain `revision`. Those that need a download come last."""
    # The variable can be set for another model, so a mismatch there is not an error.
    if override := os.environ.get(DIRECTORY_VARIABLE):
        yield Path(override)
    if revision.commit:
        yield (directory := _download_model(revision.source, revision.commit))
        _download_processor_files(revision.source, revision.commit)
    elif not (directory := Path(revision.source)).is_dir():
        raise BackboneError(
            f"the model's backbone is not in {directory}; set {DIRECTORY_VARIABLE} to the "
            f"directory that holds revision {revision.digest[:12]}"
        )
    yield directory


def _require_extra() -> None:
    """Raise `BackboneError` with the install command if a package of the extra is missing."""
    if missing := [name for name in _REQUIRED_PACKAGES if not importlib.util.find_spec(name)]:
        raise BackboneError(f"a pretrained backbone needs {' and '.join(missing)}; {INSTALL_HINT}")


def _select_files(directory: Path) -> BackboneFiles:
    """Return the files in `directory` for a new model, by the precedence of transformers."""
    has_processor_file = (directory / _PROCESSOR_FILE).exists()
    if has_processor_file and "image_processor" in _read_json(directory / _PROCESSOR_FILE):
        return BackboneFiles(directory, _PROCESSOR_FILE)
    if "pretrained_cfg" in _read_json(directory / _CONFIG_FILE):  # A timm model.
        return BackboneFiles(directory, _CONFIG_FILE)
    if (directory / _PREPROCESSOR_FILE).exists():
        return BackboneFiles(directory, _PREPROCESSOR_FILE)
    if has_processor_file:
        return BackboneFiles(directory, _PROCESSOR_FILE)
    raise BackboneError(
        f"the backbone in {directory} has no image processor settings; expected "
        f"{_PREPROCESSOR_FILE}, {_PROCESSOR_FILE}, or a {_CONFIG_FILE} of timm"
    )


def _compute_digests(directory: Path) -> dict[BackboneFiles, str]:
    """Return the digest of each possible `BackboneFiles` in `directory`.

    The digest in a model thus also records the source of its input normalization.
    """
    config_hash = _hash_file(directory / _CONFIG_FILE)
    weights_hash = _hash_file(directory / _WEIGHTS_FILE)
    contents = {}
    for name in (_CONFIG_FILE, _PROCESSOR_FILE, _PREPROCESSOR_FILE):
        if (directory / name).exists():
            hashes = config_hash + _hash_file(directory / name) + weights_hash
            contents[BackboneFiles(directory, name)] = hashes + name.encode()
            if name == _PREPROCESSOR_FILE:
                contents[BackboneFiles(directory, name, uses_processor=False)] = hashes
    return {files: hashlib.sha256(content).hexdigest() for files, content in contents.items()}


def _hash_file(path: Path) -> bytes:
    with _report_read_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _read_json(path: Path) -> dict[str, Any]:
    with _report_read_errors(path):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError(f"expected a JSON object, got {type(content).__name__}")
        return content


@contextlib.contextmanager
def _report_read_errors(path: Path) -> Iterator[None]:
    """Convert an error in reading or parsing `path` to a `BackboneError`."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"cannot read {path.name} of the backbone in {path.parent}: {cause}"
        raise BackboneError(message) from error


def _download_model(source: str, revision: str | None) -> Path:
    """Download the config and weights of `source`. Return their directory, named by the commit."""
    directory = _download_file(source, _CONFIG_FILE, revision).parent
    _download_file(source, _WEIGHTS_FILE, directory.name)
    return directory


def _download_processor_files(source: str, commit: str) -> None:
    """Download each file of processor settings that `source` has at `commit`."""
    for name in (_PROCESSOR_FILE, _PREPROCESSOR_FILE):
        try:
            _download_file(source, name, commit)
        except BackboneError as error:
            if not isinstance(error.__cause__, EntryNotFoundError):
                raise


def _download_file(source: str, name: str, revision: str | None) -> Path:
    try:
        return Path(hf_hub_download(source, name, revision=revision))
    except Exception as error:  # The hub's client and its transport raise errors of many types.
        cause = next(filter(None, str(error).splitlines()), type(error).__name__)
        raise BackboneError(
            f"the backbone {source} is not a directory, and its {name} cannot be downloaded from "
            f"Hugging Face: {cause}"
        ) from error
