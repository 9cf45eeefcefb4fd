"""Moving arrays to a torch device and back, with as few waits as can be, and how much memory a batch may take there."""

import numpy as np
import torch
from torch import Tensor

_SHARE_OF_FREE = 0.25  # so that a batch, the one before it and the one after it all fit


def upload(array: np.ndarray, device: str | torch.device) -> Tensor:
    """Return a copy on the device. From pinned memory, the host need not wait for the device's earlier work."""
    on_host = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if torch.device(device).type == "cuda":
        with torch.cuda.device(device):  # or else a new thread would take memory on the first GPU to do it
            on_host = on_host.pin_memory()
    return on_host.to(device, non_blocking=True, copy=True)


def download(*tensors: Tensor) -> list[np.ndarray]:
    """Return the tensors as arrays, from one transfer."""
    joined = torch.cat([tensor.contiguous().flatten().view(torch.uint8) for tensor in tensors]).cpu().numpy()
    parts = np.split(joined, np.cumsum([tensor.nbytes for tensor in tensors[:-1]]))
    return [
        np.require(part.view(str(tensor.dtype).removeprefix("torch.")), requirements="A").reshape(tensor.shape)
        for part, tensor in zip(parts, tensors, strict=True)
    ]


def batch_bytes(device: str | torch.device) -> int:
    """Return the memory that one batch may take on a device other than the CPU."""
    module = torch.get_device_module(device)
    cached = module.memory_reserved(device) - module.memory_allocated(device)
    return int(_SHARE_OF_FREE * (module.mem_get_info(device)[0] + cached))
