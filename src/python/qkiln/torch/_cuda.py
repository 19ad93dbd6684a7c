"""All that the package knows of PyTorch's devices, streams and memory."""

import functools
import threading
from collections.abc import Callable
from typing import TypeAlias

import torch

from .._context import Context, Op
from .._errors import WRONG_CONTEXT, NoGpuError, check
from .._spec import Spec

Device: TypeAlias = torch.device | str | int | None

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "int32": torch.int32,
    "int8": torch.int8,
    "uint8": torch.uint8,
    "e4m3": torch.float8_e4m3fn,
}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32)

# torch.cuda.current_stream builds an object, which takes as long as a launch.
current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)

_contexts: dict[int, Context] = {}
_contexts_lock = threading.Lock()


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def gpu(device: Device = None) -> torch.device:
    """That GPU, with its number; None is the current one."""
    named = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
    if not is_gpu(named):
        raise ValueError(f"device is {device}, but must be a CUDA device")
    if not torch.cuda.is_available():
        raise NoGpuError("PyTorch sees no CUDA device; `qkiln doctor` reports on the machine", "QK_ERR_NO_DEVICE")
    return torch.device("cuda", torch.cuda.current_device()) if named.index is None else named


def nearest_gpu(device: torch.device) -> torch.device:
    return gpu(device if is_gpu(device) else None)


def context(device: Device = None) -> Context:
    """The context that all of this module's work on a GPU shares, for its counters."""
    index = gpu(device).index or 0
    with _contexts_lock:
        if index not in _contexts:
            _contexts[index] = Context(index)
        return _contexts[index]


def expect_dtype(name: str, dtype: torch.dtype, allowed: tuple[torch.dtype, ...]) -> None:
    if dtype not in allowed:
        raise TypeError(f"{name} is {dtype}, but must be {' or '.join(map(str, allowed))}")


def x_dtypes(spec: Spec) -> tuple[torch.dtype, ...]:
    return HALVES if spec.activation == "auto" else (DTYPES[spec.activation],)


def x_dtype(spec: Spec, model: torch.dtype) -> torch.dtype:
    """What the spec's kernels read in a model of that type."""
    return model if model in x_dtypes(spec) else x_dtypes(spec)[0]


spec_of = functools.cache(Spec._from_key)


@functools.cache
def op_for(
    key: str, device: torch.device, x: torch.dtype, output: torch.dtype | None = None, bias: torch.dtype | None = None
) -> Op:
    """The op for a `Spec.key` and these types. All layers of one shape share it."""
    spec = spec_of(key)
    if not is_gpu(device):
        raise ValueError(f"x is on {device}, but must be on a CUDA device")
    expect_dtype("x", x, x_dtypes(spec))
    if output:
        expect_dtype("the output", output, (*FLOATS, torch.int32))
    if bias:
        expect_dtype("bias", bias, FLOATS)
    output_type, bias_type = (TYPE_NAMES[dtype] if dtype else None for dtype in (output, bias))
    return Op(context(device), spec, TYPE_NAMES[x], output=output_type, bias_type=bias_type)


def op_in_model(
    key: str, device: torch.device, model: torch.dtype, output: torch.dtype, bias: torch.Tensor | None
) -> Op:
    return op_for(key, device, x_dtype(spec_of(key), model), output, None if bias is None else bias.dtype)


def weights_op(spec: Spec, device: torch.device) -> Op:
    """An op for work that reads no activations. Both 16-bit types have one packed layout."""
    if not isinstance(spec, Spec):
        raise TypeError(f"spec is a {type(spec).__name__}, but must be a qkiln.Spec")
    return op_for(spec.key, device, x_dtypes(spec)[0])


def launch(function: Callable[..., int], op: Op, device: torch.device, *arguments: object) -> None:
    """Calls a C function that takes an op first and a stream last."""
    stream = current_stream(device.index)
    status = function(op.handle, *arguments, stream)
    if status == WRONG_CONTEXT:
        # The tensors are on another GPU than the current one, or this thread has not yet used CUDA.
        with op.context.current():
            check(function(op.handle, *arguments, stream))
    elif status:
        check(status)


def scratch(size: int, device: torch.device) -> torch.Tensor | None:
    """PyTorch's allocator gives it to nothing else until the current stream has passed the next launch."""
    return torch.empty(size, dtype=torch.uint8, device=device) if size else None
