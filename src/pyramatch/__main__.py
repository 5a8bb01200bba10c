"""The entry point of `pyramatch` and `python -m pyramatch`."""

import atexit
import gc
import os
import sys

lazy from pyramatch.cli.app import main


def start() -> None:
    """Run the command line, with process-wide optimizations that a library must not apply."""
    # The package runs its own threads. Idle BLAS threads would spin from the moment it is loaded.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    atexit.register(_skip_final_collection)

    main()


def _skip_final_collection() -> None:
    """Skip the garbage collection at exit, which takes 0.3 seconds for the libraries' objects."""
    # Triton, which transformers imports, reports every object that is not collected as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


if __name__ == "__main__":
    start()
