import subprocess
import sys

# PyTorch loads its solvers once per process, so this needs a new one.
CONCURRENT_SOLVE_PROGRAM = """
import sys
import threading

import torch

from pyramatch._runtime.parallel import map_in_threads
from pyramatch._torch.linalg import solve_batch

matrices = torch.eye(3, device=sys.argv[1])[None]
barrier = threading.Barrier(8)

def solve_after_barrier(_):
    barrier.wait()
    return solve_batch(matrices, matrices[:, 0])

list(map_in_threads(solve_after_barrier, range(8), 8))
"""


def test_first_solve_is_thread_safe(device):
    torch_device = device.removeprefix("torch-")
    subprocess.run([sys.executable, "-c", CONCURRENT_SOLVE_PROGRAM, torch_device], check=True)
