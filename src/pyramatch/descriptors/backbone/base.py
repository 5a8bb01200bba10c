"""The tokens of a pretrained backbone as descriptors. PyTorch is imported only to run one."""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
lazy from importlib.metadata import distributions

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.context import get_execution_context
from pyramatch._runtime.locks import hold_during_fork
from pyramatch._runtime.torch_device import Tensor, to_host
from pyramatch._simd.target import HAS_BFLOAT16
from pyramatch.descriptors.backbone.hub import Revision, find_revision, locate_backbone_files
from pyramatch.descriptors.base import DescriptorGrid
from pyramatch.errors import BackboneError
lazy from pyramatch.descriptors.backbone.transformers_runner import TransformersRunner

# Threads that need the same backbone wait until the first has loaded it.
_LOAD_LOCK = hold_during_fork(threading.RLock())


class Tokens(NamedTuple):
    """The tokens of one image. If a PyTorch device is in use, they are tensors on it."""

    #: (1, 1, width).
    global_token: Array | Tensor
    #: (rows, columns, width).
    patch_tokens: Array | Tensor


class TokenGrid(DescriptorGrid):
    """(rows, columns, width) `tokens` as a grid in which each patch is one pixel."""

    def __init__(self, tokens: Array | Tensor) -> None:
        super().__init__(tokens.shape, 1, 1)
        self.tokens = tokens.reshape(len(self), -1)

    def compute_descriptors(self, patch_indices: Array, out: Array) -> None:
        """Write the tokens of the (n,) `patch_indices` to the (n, width) float32 `out`."""
        out[:] = to_host(self.tokens)[patch_indices]


@dataclass(frozen=True)
class Backbone:
    """One `revision` of a pretrained network, whose tokens have `width` elements."""

    revision: Revision
    width: int

    @staticmethod
    def from_name(name: str, side: int, precision: str) -> Backbone:
        """Return the backbone `name`, which is a directory or a Hugging Face id.

        Its token width is measured by running it at `precision` on an image of `side` × `side`.
        """
        revision = find_revision(name)
        return Backbone(revision, get_runner(revision, precision).measure_token_width(side))

    def compute_tokens(self, images: Sequence[Array], precision: str) -> list[Tokens]:
        """Return the tokens of the square RGB `images`, computed in one batch on this thread."""
        runner = get_runner(self.revision, precision)
        global_tokens, patch_tokens = runner.compute_tokens(np.stack(images))
        if global_tokens.shape[-1] != self.width:
            raise BackboneError(
                f"{self.revision.source} gives tokens of width {global_tokens.shape[-1]}; "
                f"expected {self.width}"
            )
        if get_execution_context().device is None:
            global_tokens, patch_tokens = to_host(global_tokens), to_host(patch_tokens)
        return list(map(Tokens, global_tokens[:, None, None], patch_tokens, strict=True))

    def get_cache_key(self) -> tuple[Any, ...]:
        """Return the values that can change the tokens, even if only by rounding."""
        return get_backbone_cache_key(self.revision)


def get_backbone_cache_key(revision: Revision) -> tuple[Any, ...]:
    """Return the digest of `revision`, the CPU's bfloat16 support and the library versions."""
    libraries = ("torch", "transformers", "timm")
    versions = [package.version for name in libraries for package in distributions(name=name)]
    return revision.digest, HAS_BFLOAT16, *versions


def get_runner(revision: Revision, precision: str) -> TransformersRunner:
    """Return the runner of `revision` at `precision` on the current device, loading it once."""
    with _LOAD_LOCK:
        return _load_runner(revision, precision == "auto", get_execution_context().device or "cpu")


@functools.lru_cache(2)
def _load_runner(revision: Revision, allow_bfloat16: bool, device: str) -> TransformersRunner:
    files = locate_backbone_files(revision)
    return TransformersRunner(files, revision.source, allow_bfloat16, device)
