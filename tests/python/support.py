"""The device that the PyTorch tests use, and layers whose right answers are worked out without qkiln."""

import os

import pytest
import simulated
import torch

import qkiln.torch as qt

ON_GPU = not os.environ.get("QKILN_CUDA_LIB")
if not ON_GPU:
    simulated.install()
elif not torch.cuda.is_available():
    pytest.skip("there is no GPU, and QKILN_CUDA_LIB does not name the simulator", allow_module_level=True)

DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")
ELSEWHERE = "cpu" if ON_GPU else "meta"
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs PyTorch's CUDA")


def signs(*shape, dtype=torch.float16):
    """With these as x, sums of exact_source's weights are exact in fp32."""
    return torch.randint(-1, 2, shape, device=DEVICE).to(dtype)


def exact_source(n, k):
    """The source of Spec(n, k), and its weights."""
    codes = torch.randint(16, (n, k), dtype=torch.uint8, device=DEVICE)
    scales = (2.0 ** torch.randint(-8, -5, (n, -(-k // 128)), device=DEVICE)).half()
    return qt.Source(codes, scales), (codes.double() - 8) * scales.repeat_interleave(128, 1)[:, :k]


def exact_linear(n=72, k=264, bias=True, **changes):
    """A layer, and a function that gives its result in float64."""
    source, dense = exact_source(n, k)
    offsets = signs(n) if bias else None
    layer = qt.Linear.from_tensors(source, qt.Spec(n, k, **changes), offsets)
    return layer, lambda x: x.double() @ dense.T + (offsets if bias else 0)


def error_bound(x, dense, y):
    """docs/accuracy.md's, for scales of x's type or on the sums, and a result of y's type."""
    growth = (1 + 2.0**-23) ** (19 * -(-x.shape[-1] // 16) + 64)
    sums = (x.double().abs() @ dense.double().abs().T) * (growth * torch.finfo(x.dtype).eps / 2 + growth - 1)
    return sums + (y.double().abs() + sums) * torch.finfo(y.dtype).eps / 2 + 2.0**-24


def words(codes, dim):
    """Eight 4-bit codes to an int32 along a dimension, lowest first."""
    eights = codes.long().movedim(dim, -1).unflatten(-1, (-1, 8))
    return (eights << torch.arange(0, 32, 4, device=codes.device)).sum(-1).int().movedim(-1, dim).contiguous()


def assert_rounded_from(got, exact):
    torch.testing.assert_close(got, exact.to(got.dtype), rtol=0, atol=0)


def relative_error(got, exact):
    return ((got.double() - exact.double()).norm() / exact.double().norm()).item()
