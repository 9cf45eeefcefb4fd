"""Choosing the device that the work runs on."""

from factorize.errors import FactorizeError, first_line, warn


def _best_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def choose_device(name: str) -> str:
    """Return a device's name, after checking that it can be used. `auto` is a GPU if there is one."""
    if name in ("auto", "cpu"):
        return _best_device() if name == "auto" else name
    if name.partition(":")[0] == "mps":
        warn("Apple's GPU (mps) has no float64, which the solvers use. The work runs on the CPU.")
        return "cpu"
    import torch

    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FactorizeError(
            f"The device {name!r} cannot be used ({first_line(error)[:60]}...). Give --device cpu, cuda or cuda:N."
        ) from None
    return "cpu" if torch.device(name).type == "cpu" else name
