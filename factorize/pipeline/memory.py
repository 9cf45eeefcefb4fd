"""Giving freed memory back to the system."""

import ctypes
import sys

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_freed() -> None:
    """glibc keeps freed blocks, so over many batches of differing sizes a process grows though its data does not."""
    if _trim:
        _trim(ctypes.c_size_t(0))
