"""Contexts and ops."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from ctypes import byref
from typing import Any

from . import _abi, _nvrtc
from ._errors import Error, NoGpuError, check
from ._spec import Spec

ANY_TOKENS = 1 << 30


def release_with(owner: object, release: Callable[..., object], handle: int, *needs: object) -> None:
    """Releases the handle when its owner goes, and keeps what it needs alive until then. At exit, launches may run."""
    finalizer: Any = weakref.finalize(owner, lambda _needs: release(handle), needs)
    finalizer.atexit = False


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(os.environ.get("QKILN_CUDA_LIB") or "libcuda.so.1")
    except OSError as error:
        raise NoGpuError(f"cannot load the CUDA driver: {error}", "QK_ERR_NO_DRIVER") from error


def _primary_context(ordinal: int) -> ctypes.c_void_p:
    """The one that PyTorch and the CUDA runtime use. Like them, we keep it until the process ends."""
    driver, device, context = _driver(), ctypes.c_int(), ctypes.c_void_p()
    result = (
        driver.cuInit(0)
        or driver.cuDeviceGet(byref(device), ordinal)
        or driver.cuDevicePrimaryCtxRetain(byref(context), device)
    )
    if result:
        raise NoGpuError(f"cannot use GPU {ordinal}: CUDA error {result}", "QK_ERR_NO_DEVICE")
    return context


class Context:
    """Holds compiled kernels for a GPU, given by its number; or only compiles, for a target such as "sm_90a".

    `cache` is the cache file, or "" for none. The defaults come from the variables in docs/serving.md.
    """

    def __init__(
        self, device: int | str = 0, *, cache: str | os.PathLike[str] | None = None, on_miss: str = "default"
    ) -> None:
        desc = _abi.context_desc(
            target=device.encode() if isinstance(device, str) else None,
            cache_path=None if cache is None else os.fsencode(cache),
            cache_max_bytes=_abi.AUTO,
            log_level=1,
            on_miss=_abi.number_of("on_miss", on_miss, _abi.MISS_POLICIES),
        )
        _nvrtc.preload()
        self._cuda = None if isinstance(device, str) else _primary_context(device)
        handle = ctypes.c_void_p()
        with self.current():
            check(_abi.core.qk_context_create(byref(desc), byref(handle)))
        self.handle = handle.value or 0
        self.target: str = _abi.core.qk_context_target(handle).decode()
        release_with(self, _abi.core.qk_context_destroy, self.handle)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Makes its GPU the calling thread's for a while."""
        if self._cuda is None:
            yield
            return
        if result := _driver().cuCtxPushCurrent_v2(self._cuda):
            raise Error(
                f"cuCtxPushCurrent failed with CUDA error {result}; CUDA does not survive a fork", "QK_ERR_DRIVER"
            )
        try:
            yield
        finally:
            _driver().cuCtxPopCurrent_v2(byref(ctypes.c_void_p()))

    def counter(self, name: str) -> int:
        """A `qk_counter`, such as "compiles" or "late_loads"."""
        value = ctypes.c_int64()
        check(_abi.core.qk_context_counter(self.handle, _abi.number_of("counter", name, _abi.COUNTERS), byref(value)))
        return value.value


class Op:
    """A spec's kernels in a context. It holds no weights. The types are names such as "bf16"."""

    def __init__(
        self,
        context: Context,
        spec: Spec,
        x_type: str = "f16",
        *,
        output: str | None = None,
        bias_type: str | None = None,
    ) -> None:
        handle = ctypes.c_void_p()
        check(_abi.core.qk_op_create(context.handle, byref(spec._to_desc(x_type, output, bias_type)), byref(handle)))
        self.context, self.spec, self.handle = context, spec, handle.value or 0
        release_with(self, _abi.core.qk_op_destroy, self.handle, context)
        self.packed_size: int = _abi.core.qk_packed_size(handle)
        self.uses_workspace = self.workspace_size(ANY_TOKENS) > 0

    def workspace_size(self, max_tokens: int) -> int:
        return int(_abi.core.qk_workspace_size(self.handle, max_tokens))

    def kernels(self, max_tokens: int = ANY_TOKENS) -> dict[str, int]:
        """The name and index of each kernel that packing, or up to that many tokens, may launch."""
        return {
            _abi.core.qk_op_kernel_name(self.handle, index).decode(): index
            for index in range(_abi.core.qk_op_kernel_count(self.handle))
            if _abi.core.qk_op_kernel_serves(self.handle, index, 0, max_tokens)
        }

    def compile(self, index: int) -> None:
        """Puts one kernel in the cache. Other Python threads run meanwhile."""
        check(_abi.core.qk_op_kernel_compile(self.handle, index))

    def prepare(self, max_tokens: int = ANY_TOKENS) -> None:
        """Compiles and loads all those kernels, so that no launch has to."""
        with self.context.current():
            check(_abi.core.qk_op_prepare(self.handle, max_tokens))
