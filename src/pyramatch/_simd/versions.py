"""The software versions and the processor that produced a result."""

import functools
import platform
from importlib import metadata

from pyramatch._simd.target import PROCESSOR
from pyramatch._version import __version__

_LIBRARIES = ("numba", "numpy", "pillow", "scikit-learn", "scipy")


@functools.cache
def get_environment_versions() -> dict[str, str]:
    """Return the versions and the processor name that can change a result, if only by rounding."""
    return {
        "pyramatch": __version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in _LIBRARIES},
        "processor": PROCESSOR,
    }
