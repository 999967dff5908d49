"""PyTorch's tensors among a user's weights. PyTorch is never imported here: whoever has tensors has imported it."""

import sys
from typing import Any

import jax.numpy as jnp
import numpy as np


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    tensor = tensor.detach().cpu()
    # PyTorch does not convert bfloat16 to or from NumPy, so its bits pass as integers.
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(jnp.bfloat16)
    return tensor.numpy()


def to_tensor(array: np.ndarray) -> Any:
    """The inverse of `to_numpy`. In a program that has not imported PyTorch, the array stays as it is."""
    torch = sys.modules.get("torch")
    if torch is None:
        return array
    if array.dtype == jnp.bfloat16:
        return torch.tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(array)
