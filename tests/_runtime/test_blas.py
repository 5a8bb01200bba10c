import os
import subprocess
import sys


def test_blas_loaded_after_first_use_is_limited():
    script = """if True:
        import numpy, threadpoolctl
        from pyramatch._runtime.blas import limit_blas_threads
        with limit_blas_threads():
            import scipy.linalg
        with limit_blas_threads():
            print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()} - {1})"""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "2"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "set()\n"
