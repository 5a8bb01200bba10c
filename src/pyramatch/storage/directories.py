"""The directories in which features are stored."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path | None:
    """Return `PYRAMATCH_CACHE_DIR` if it is set, and the user's cache directory otherwise.

    The result is None if it depends on a home directory that cannot be determined.
    """
    try:
        directory = os.environ.get("PYRAMATCH_CACHE_DIR") or platformdirs.user_cache_dir(
            "pyramatch", appauthor=False
        )
        return Path(directory).expanduser()
    except RuntimeError:
        return None
