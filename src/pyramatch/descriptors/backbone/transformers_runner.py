"""Runs a vision model of the transformers library."""

import contextlib
import importlib.util
import inspect
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModel
from transformers.utils import logging

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.locks import ForkSafeLock
from pyramatch._runtime.torch_device import Tensor, acquire_device_slot, to_host, upload
from pyramatch._simd.target import HAS_BFLOAT16
from pyramatch.descriptors.backbone.hub import INSTALL_HINT, BackboneFiles
from pyramatch.descriptors.backbone.preprocessing import load_pixel_transform
from pyramatch.errors import BackboneError, PyramatchError

# Only some backbones import these, and transformers names them in its errors.
_OPTIONAL_PACKAGES = ("timm", "torchvision")


class TransformersRunner:
    """The frozen model in `files`, loaded on `device`. Error messages refer to it as `name`.

    With `allow_bfloat16`, it computes in bfloat16 if the hardware supports that natively.
    """

    def __init__(self, files: BackboneFiles, name: str, allow_bfloat16: bool, device: str) -> None:
        has_bfloat16 = HAS_BFLOAT16 if device == "cpu" else torch.cuda.is_bf16_supported(False)
        self._name = name
        self._device = device
        self._dtype = torch.bfloat16 if allow_bfloat16 and has_bfloat16 else torch.float32
        with self._report_errors(), _suppress_transformers_output(), _SINGLE_THREAD_GUARD:
            self._model = _load_model(files.directory, self._dtype).eval().to(device)
            self._pixel_transform = load_pixel_transform(files)
        parameters = inspect.signature(self._model.forward).parameters
        can_interpolate = "interpolate_pos_encoding" in parameters
        self._forward_options = {"interpolate_pos_encoding": True} if can_interpolate else {}
        # Some of timm's transformers have registers before the patches, but no class token.
        timm_model = getattr(self._model, "timm_model", None)
        self._can_have_class_token = getattr(timm_model, "cls_token", True) is not None

    def compute_tokens(self, images: Array) -> tuple[Tensor, Tensor]:
        """Return the (n, width) global and (n, rows, columns, width) patch tokens of `images`.

        `images` is (n, side, side, 3) float32 RGB in [0, 1].
        """
        guard = _SINGLE_THREAD_GUARD if self._device == "cpu" else acquire_device_slot()
        with self._report_errors(), guard, torch.inference_mode():
            pixels = upload(self._pixel_transform.apply(images), self._device).permute(0, 3, 1, 2)
            output = self._model(pixel_values=pixels.to(self._dtype), **self._forward_options)
            hidden = output.last_hidden_state.float()
            if not hidden.isfinite().all():
                raise ValueError("its tokens contain NaN or infinity")
            return self._split_tokens(hidden)

    def _split_tokens(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the global and the patch tokens in the last hidden state, `hidden`."""
        if hidden.ndim == 4:  # A square feature map, with its channels first or last.
            if hidden.shape[2] != hidden.shape[3]:
                return hidden.mean((1, 2)), hidden
            return hidden.mean((2, 3)), hidden.permute(0, 2, 3, 1)
        # A class token and any registers come before the square of patches.
        side = math.isqrt(hidden.shape[1])
        patches = hidden[:, -side * side :]
        has_class_token = self._can_have_class_token and hidden.shape[1] > side * side
        global_tokens = hidden[:, 0] if has_class_token else patches.mean(1)
        return global_tokens, patches.reshape(len(hidden), side, side, -1)

    def measure_token_width(self, side: int) -> int:
        """Return the token width at the image size `side`. Raise if the tokens are random."""
        image = np.random.default_rng(0).random((1, side, side, 3), np.float32)
        first_run, second_run = (to_host(self.compute_tokens(image)[1]) for _ in range(2))
        if not np.array_equal(first_run, second_run):
            raise BackboneError(f"cannot use the backbone {self._name}: its tokens are random")
        return int(first_run.shape[-1])

    @contextlib.contextmanager
    def _report_errors(self) -> Iterator[None]:
        """Convert any error of the model to a `BackboneError` with a one-line message."""
        try:
            yield
        except MemoryError, PyramatchError:
            raise
        except Exception as error:  # Unsupported architectures raise errors of many types.
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip()
            cause = cause.partition("\n")[0]
            missing = [name for name in _OPTIONAL_PACKAGES if not importlib.util.find_spec(name)]
            if missing and any(f" {name}" in cause.lower() for name in _OPTIONAL_PACKAGES):
                cause = f"it needs {' and '.join(missing)}; {INSTALL_HINT}"
            raise BackboneError(f"cannot use the backbone {self._name}: {cause}") from error


def _load_model(directory: Path, dtype: Any) -> Any:
    """Return the vision model in `directory`, with every weight from its safetensors file."""
    options = {"local_files_only": True, "trust_remote_code": False}
    config = AutoConfig.from_pretrained(directory, **options)
    if "checkpoint_path" in (getattr(config, "model_args", None) or {}):
        raise ValueError("its model_args name a checkpoint_path, which timm would unpickle")
    model, loading_info = AutoModel.from_pretrained(
        directory,
        config=config,
        dtype=dtype,
        use_safetensors=True,
        output_loading_info=True,
        **options,
    )
    # transformers would initialize missing weights randomly. The pooler is not used.
    if missing := sorted(key for key in loading_info["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its file lacks {len(missing)} weights, such as {missing[0]}")
    # An image-text model, such as CLIP, has its image encoder in this attribute.
    return getattr(model, "vision_model", model)


class _SingleThreadGuard:
    """A context manager that limits PyTorch to one intra-op thread.

    Running one batch on each Python thread scales better than PyTorch's intra-op parallelism.
    `torch.set_num_threads` also sets the initial count of new threads, so every thread restores the
    count that the first one read. Every tensor operation must run inside this context, because
    OpenMP's thread pool deadlocks in a forked child.
    """

    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._active_count = 0
        self._original_thread_count = 0

    def __enter__(self) -> None:
        with self._lock:
            # This also initializes a new thread's count, which another's exit could later change.
            thread_count = torch.get_num_threads()
            if self._active_count == 0:
                self._original_thread_count = thread_count
            self._active_count += 1
            torch.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active_count -= 1
            torch.set_num_threads(self._original_thread_count)


_SINGLE_THREAD_GUARD = _SingleThreadGuard()


@contextlib.contextmanager
def _suppress_transformers_output() -> Iterator[None]:
    """Disable the progress bar, which transformers draws even to a pipe, and its warnings.

    The warnings list the weights of the task heads that are not loaded.
    """
    verbosity = logging.get_verbosity()
    was_progress_bar_enabled = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if was_progress_bar_enabled:
            logging.enable_progress_bar()
