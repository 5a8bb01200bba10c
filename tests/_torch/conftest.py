import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


class RejectNumpyOperands(TorchFunctionMode):
    """Rejects operations that mix tensors and arrays, which work on the CPU but fail on a GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert function is not torch.Tensor.__array__, "a tensor was used as an array"
        if function is not torch.tensor:
            operands = tree_leaves((args, kwargs))
            assert not any(isinstance(operand, np.ndarray) for operand in operands), function
        return function(*args, **kwargs)


@pytest.fixture(params=["torch-cpu", "cuda"])
def device(request):
    """Return a value for the estimators' `device` parameter."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU is available")
    return request.param


@pytest.fixture
def strict_device(device):
    """Yield PyTorch's name for `device`, and make placement errors fail as they would on a GPU.

    On this thread, a tensor that is created without an explicit device is unusable.
    """
    with torch.device("meta"), RejectNumpyOperands():
        yield device.removeprefix("torch-")
