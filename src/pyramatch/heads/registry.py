"""The heads that the setting `head` and a model file can name."""

from pyramatch.config.constraints import check_name
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.errors import SettingError
from pyramatch.heads.base import Head
from pyramatch.heads.kernel_svm import KernelSvmHead
from pyramatch.heads.linear import LinearHead, QuantizedLinearHead

#: By `type_name`. `head=auto` selects the first that supports a pipeline, so new entries go last.
HEADS: dict[str, type[Head]] = {
    head_type.type_name: head_type for head_type in (QuantizedLinearHead, LinearHead, KernelSvmHead)
}


def list_supported_heads(config: PipelineConfig, image_count: int) -> list[str]:
    """Return the names in `HEADS` that can be trained on `image_count` images with `config`."""
    is_out_of_core = config.head.is_out_of_core(image_count)
    return [name for name in HEADS if HEADS[name].supports(config, is_out_of_core=is_out_of_core)]


def select_head_type(config: PipelineConfig, image_count: int) -> type[Head]:
    """Return the head to train on `image_count` images with `config`, or raise `SettingError`."""
    name = config.head.name
    check_name("head", name, ["auto", *HEADS])
    supported = list_supported_heads(config, image_count)
    if name not in ("auto", *supported):
        route = ""
        if config.head.is_out_of_core(image_count):
            route = f" on more than exact_limit={config.head.exact_limit} images"
        raise SettingError(
            f"head={name} cannot be trained with these settings{route}; "
            f"expected head={' or '.join(['auto', *supported])}"
        )
    return HEADS[supported[0] if name == "auto" else name]
