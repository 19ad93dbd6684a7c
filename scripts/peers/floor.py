"""The kernel of src/harness/floor.c, which only reads. PyTorch cannot launch one with overlap, so the driver does."""

import ctypes
import functools
from typing import Any

import torch
from cuda.bindings import driver, nvrtc
from torch import Tensor

THREADS, LOADS = 256, 8

SOURCE = r"""
extern "C" __global__ void __launch_bounds__(THREADS, 1) read_floor(const uint4 *data, long long vectors, int *sink) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    const long long first = (long long)blockIdx.x * THREADS * LOADS + threadIdx.x;
    unsigned words[LOADS][4] = {};
#pragma unroll
    for (int i = 0; i < LOADS; i++)
        if (first + i * THREADS < vectors)
            asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                         : "=r"(words[i][0]), "=r"(words[i][1]), "=r"(words[i][2]), "=r"(words[i][3])
                         : "l"(data + first + i * THREADS));
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    unsigned digest = 0;
#pragma unroll
    for (int i = 0; i < LOADS; i++) digest ^= words[i][0] ^ words[i][1] ^ words[i][2] ^ words[i][3];
    if (digest == 0x9e3779b9) *sink = digest;
}
"""


def checked(returned: tuple[Any, ...]) -> Any:
    """The bindings return a status, and then any result."""
    if int(returned[0]):
        raise RuntimeError(f"the floor failed with {returned[0]!r}")
    return returned[-1]


@functools.cache
def kernel() -> Any:
    major, minor = torch.cuda.get_device_capability()
    flags = [f"-arch=sm_{major}{minor}", f"-DTHREADS={THREADS}", f"-DLOADS={LOADS}"]
    program = checked(nvrtc.nvrtcCreateProgram(SOURCE.encode(), b"floor.cu", 0, [], []))
    checked(nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags]))
    cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
    checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    module = checked(driver.cuModuleLoadData(bytes(cubin)))
    return checked(driver.cuModuleGetFunction(module, b"read_floor"))


def read(data: Tensor, sink: Tensor, overlap: bool) -> None:
    vectors = data.nbytes // 16
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = -(-vectors // (THREADS * LOADS)), 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = THREADS, 1, 1
    config.hStream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
    if overlap and torch.cuda.get_device_capability()[0] >= 9:
        attribute = driver.CUlaunchAttribute()
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [attribute], 1
    arguments = (data.data_ptr(), vectors, sink.data_ptr()), (ctypes.c_void_p, ctypes.c_longlong, ctypes.c_void_p)
    checked(driver.cuLaunchKernelEx(config, kernel(), arguments, 0))
