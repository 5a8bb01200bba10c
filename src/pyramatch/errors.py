"""Exceptions and warnings for invalid input. Each message is one line that names the cause."""

import os
from pathlib import Path

#: The `skip_file_prefixes` with which `warnings.warn` attributes a warning to the user's code.
PACKAGE_PREFIXES = (f"{Path(__file__).parent}{os.sep}",)


class PyramatchError(ValueError):
    """The base class of all exceptions that pyramatch defines for its users.

    Examples
    --------
    >>> import pyramatch
    >>> try:
    ...     pyramatch.read_image(b"")
    ... except pyramatch.PyramatchError as error:
    ...     print(f"{type(error).__name__}: {error}")
    ImageError: cannot read the bytes: the file is empty
    """


class SettingError(PyramatchError):
    """A method or a setting is unknown, or a value is outside its range."""


class DataError(PyramatchError):
    """The images and labels cannot be used for training, or cannot be split as requested."""


class ImageError(PyramatchError):
    """An image cannot be read."""


class ModelFileError(PyramatchError):
    """A model file or a reference set file is missing, damaged, of another format or too new."""


class BackboneError(PyramatchError):
    """A pretrained backbone is missing, is of another type or revision, or lacks the deep extra."""


class HardwareError(PyramatchError):
    """Memory or disk space is insufficient, or a GPU or a cluster cannot be used."""


class UnusedSettingWarning(UserWarning):
    """A setting was changed, but no stage of the method reads it."""


def raise_if_error[Result](result: Result | ImageError) -> Result:
    """Raise `result` if it is an `ImageError`, and return it otherwise."""
    if isinstance(result, ImageError):
        raise result
    return result
