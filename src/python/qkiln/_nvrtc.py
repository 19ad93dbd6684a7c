"""Finds the NVRTC that NVIDIA's wheels, or PyTorch, put in this environment."""

import ctypes
import os
import sys
from pathlib import Path

_FOLDERS = ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "torch/lib")


def _majors() -> tuple[str, ...]:
    """The driver is known to take PyTorch's version. Failing that, every driver takes 12."""
    torch_cuda = getattr(sys.modules.get("torch.version"), "cuda", None) or ""
    return ("13", "12") if torch_cuda.startswith("13.") else ("12", "13")


def find() -> Path | None:
    """None leaves the choice to the C library: the user has named one, or the environment has none."""
    if os.environ.get("QKILN_NVRTC_LIB"):
        return None
    places = [Path(entry, folder) for entry in sys.path for folder in _FOLDERS]
    libraries = (place / f"libnvrtc.so.{major}" for major in _majors() for place in places)
    return next((library.absolute() for library in libraries if library.is_file()), None)


def preload() -> None:
    """The C library prefers an NVRTC that is already loaded."""
    if library := find():
        ctypes.CDLL(str(library))
