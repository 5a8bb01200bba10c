"""The flat user settings. `config.resolve` turns them into a configuration for each stage."""

from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from pyramatch.config.constraints import Constraint, check_name
from pyramatch.descriptors.registry import DESCRIPTORS
from pyramatch.dictionaries.registry import DICTIONARIES
from pyramatch.pooling.registry import CODERS

_SWITCH = ("off", "on")
_AUTO = ("auto",)


def _define_setting(
    default: Any, description: str, *, legacy_value: Any = MISSING, **valid_values: Any
) -> Any:
    """Return the field of a setting, whose `valid_values` are fields of `Constraint`.

    A setting that a released version lacks needs a `legacy_value`: the value that reproduces that
    version's behavior. A model file without the setting gets this value.
    """
    metadata = {"constraint": Constraint(description, **valid_values), "legacy_value": legacy_value}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """Everything that determines a model besides its images and its seed.

    The constructor validates each value alone. `build_config` validates their combination.
    """

    max_side: int = _define_setting(
        300, "Larger images are downscaled to this longest side", integer_range=(16, 20_000)
    )
    min_side: int = _define_setting(
        128,
        "Smaller images are upscaled toward this shortest side, within max_side",
        integer_range=(0, 20_000),
    )
    detail_side: int = _define_setting(
        8192, "The longest side of the image for the channel detail", integer_range=(16, 20_000)
    )
    channels: str = _define_setting("sift", "The descriptors", subset_of=DESCRIPTORS)
    flips: str = _define_setting(
        "off",
        "Pool with the mirror image; auto weights the part that a flip changes",
        choices=(*_SWITCH, "auto"),
    )
    turns: str = _define_setting("off", "Pool with the three 90° rotations", choices=_SWITCH)
    scales: int = _define_setting(
        1, "The number of image scales, √2 apart, that are pooled together", integer_range=(1, 12)
    )
    sharpen: float = _define_setting(
        0, "The amount of unsharp masking before SIFT", real_range=(0, 100)
    )
    step: int = _define_setting(1, "The stride of the patches in pixels", integer_range=(1, 1000))
    bin_size: int = _define_setting(
        4, "The side of each of a patch's 4×4 bins in pixels", integer_range=(1, 100)
    )
    root_sift: str = _define_setting("off", "Use RootSIFT", choices=_SWITCH)
    backbone: str = _define_setting(
        "facebook/dinov2-small",
        "The pretrained network: a Hugging Face id or a directory",
        text="a name or a path",
    )
    backbone_side: int = _define_setting(
        224, "The side of the backbone's square input", integer_range=(16, 2048)
    )
    precision: str = _define_setting(
        "auto",
        "The backbone's precision; auto is bfloat16 where that is faster",
        choices=("auto", "float32"),
    )
    components: int = _define_setting(
        0, "The maximum number of PCA components; 0 disables PCA", integer_range=(0, 4096)
    )
    position: float = _define_setting(
        0, "The weight of a patch's x and y, appended to the PCA components", real_range=(0, 100)
    )
    dictionary: str = _define_setting("kmeans", "The dictionary learner", choices=DICTIONARIES)
    dictionary_size: int = _define_setting(
        800, "The number of codewords or atoms", integer_range=(1, 100_000)
    )
    dictionary_samples: int = _define_setting(
        100_000,
        "The number of descriptors that the dictionary is learned from",
        integer_range=(1, 100_000_000),
    )
    dictionary_resolutions: int | str = _define_setting(
        "auto",
        "The number of resolutions that those are sampled from; auto equals resolutions",
        choices=_AUTO,
        integer_range=(1, 8),
    )
    dictionary_iterations: int = _define_setting(
        20, "The number of passes of the dictionary learner", integer_range=(1, 10_000)
    )
    mu: float = _define_setting(4, "The weight of the references in rksvd", accepts_positive=True)
    variance_floor: float = _define_setting(
        0.1, "The minimum variance in gmm, relative to that of the data", real_range=(1e-6, 1)
    )
    coder: str = _define_setting("vq", "The coder of the descriptors", choices=CODERS)
    whitening: float = _define_setting(
        0.4, "The whitening power of PCA, or else of vq; 0 is Euclidean", real_range=(0, 0.5)
    )
    alpha: float = _define_setting(0.15, "The L1 penalty of lasso and l1", accepts_positive=True)
    n_nonzero: int = _define_setting(
        10, "The number of atoms in a code of omp, ksvd and rksvd", integer_range=(1, 128)
    )
    k: int = _define_setting(5, "The number of nearest atoms in llc", integer_range=(1, 1000))
    sigma: float | str = _define_setting(
        "auto",
        "The locality bandwidth of llc-full; auto fits it to the atoms",
        choices=_AUTO,
        accepts_positive=True,
    )
    evening: float = _define_setting(
        0.7, "The power of the intra-normalization in fisher and vlad", real_range=(0, 1)
    )
    pooling: str = _define_setting(
        "sum", "The pooling of codes in a cell", choices=("sum", "max", "signed-sum", "signed-max")
    )
    levels: int = _define_setting(
        3, "The number of pyramid levels, L + 1: 1×1, 2×2, 4×4 cells, ...", integer_range=(1, 6)
    )
    resolutions: int = _define_setting(
        3, "The number of resolutions, R + 1: full size, ½, ¼, ...", integer_range=(1, 8)
    )
    level_weights: str = _define_setting(
        "halving", "The weights of the levels", choices=("halving", "equal")
    )
    cells: str = _define_setting(
        "sum", "The reduction over the cells of a level", choices=("sum", "mean")
    )
    kernel_weights: str = _define_setting(
        "uniform", "The weights of the blocks", choices=("uniform", "learned", "validated")
    )
    kernel: str = _define_setting(
        "intersection", "The kernel between cells", choices=("intersection", "chi2", "linear")
    )
    normalization: str = _define_setting(
        "cell", "The unit that is normalized", choices=("cell", "image")
    )
    reference_descriptor: str = _define_setting(
        "off",
        "Describe images by their similarity to references",
        choices=("off", "mean", "fitted"),
    )
    dof: float | str = _define_setting(
        "auto",
        "The degrees of freedom of that similarity; auto fits them to the distances",
        choices=_AUTO,
        real_range=(1, 1_000_000),
    )
    self_match: str = _define_setting(
        "keep", "A training image's match with itself as a reference", choices=("keep", "omit")
    )
    head: str = _define_setting(
        "auto",
        "The classifier: auto, kernel_svm, linear or quantized_linear",
        # `heads.registry` checks the name, because it is in a higher layer.
        text="the name of a head",
        legacy_value="auto",
    )
    C: float | str = _define_setting(
        "auto", "The SVM's penalty; auto cross-validates it", choices=_AUTO, accepts_positive=True
    )
    calibration: str = _define_setting(
        "matrix", "The mapping from SVM scores to probabilities", choices=("matrix", "temperature")
    )
    exact_limit: int = _define_setting(
        8000,
        "With more images, training is out of core, with a linear solver",
        integer_range=(0, 10**9),
    )

    def __post_init__(self) -> None:
        for name, constraint in CONSTRAINTS.items():
            object.__setattr__(self, name, constraint.validate(name, getattr(self, name)))

    def diff(self, other: Settings) -> dict[str, Any]:
        """Return the settings by name whose values differ from those of `other`."""
        return {name: value for name, value in vars(self).items() if value != getattr(other, name)}


CONSTRAINTS: dict[str, Constraint] = {
    setting.name: setting.metadata["constraint"] for setting in fields(Settings)
}
LEGACY_VALUES: dict[str, Any] = {
    setting.name: setting.metadata["legacy_value"]
    for setting in fields(Settings)
    if setting.metadata["legacy_value"] is not MISSING
}


def check_setting_names(names: Iterable[str]) -> None:
    """Raise `SettingError` for the first of `names` that is not a setting."""
    for name in names:
        check_name("setting", name, CONSTRAINTS)
