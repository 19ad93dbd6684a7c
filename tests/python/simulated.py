"""Lets the simulator stand in for a GPU under PyTorch, with the CPU's tensors as that GPU's.

Each storage that a launch names is copied to the simulator's memory and back, so its bounds are checked. The package
has no switch for this: the few functions through which it sees CUDA are replaced here.
"""

import ctypes
import os
import threading

import torch

from qkiln.torch import _cuda

CPU = torch.device("cpu")


class Mirrors(threading.local):
    def __init__(self, driver):
        self.driver = driver
        self.held = {}

    def call(self, name, *arguments):
        with _cuda.context().current():
            result = getattr(self.driver, name)(*arguments)
        assert result == 0, f"{name} failed with {result}"

    def address(self, tensor):
        if tensor is None or tensor.numel() == 0:
            return 0
        storage = tensor.untyped_storage()
        start, size = storage.data_ptr(), ctypes.c_size_t(storage.nbytes())
        if start not in self.held:
            self.held[start] = storage, ctypes.c_void_p(), None
            self.call("cuMemAlloc_v2", ctypes.byref(self.held[start][1]), size)
        pointer, before = self.held[start][1], ctypes.string_at(start, size.value)
        self.held[start] = storage, pointer, before
        self.call("cuMemcpyHtoD_v2", pointer, before, size)
        return pointer.value + tensor.data_ptr() - start

    def copy_back(self):
        held, self.held = self.held, {}
        for start, (_, pointer, before) in held.items():
            after = ctypes.create_string_buffer(len(before))
            self.call("cuMemcpyDtoH_v2", after, pointer, ctypes.c_size_t(len(before)))
            self.call("cuMemFree_v2", pointer)
            if after.raw != before:
                ctypes.memmove(start, after, len(before))


def install():
    driver = ctypes.CDLL(os.environ["QKILN_CUDA_LIB"])
    mirrors, launch, real_gpu = Mirrors(driver), _cuda.launch, _cuda.gpu

    def launch_and_copy_back(*arguments):
        try:
            launch(*arguments)
        finally:
            mirrors.copy_back()

    _cuda.is_gpu = lambda device: device.type == "cpu"
    _cuda.gpu = lambda device=None: CPU if device is None or torch.device(device) == CPU else real_gpu(device)
    _cuda.current_stream = lambda index: 0
    _cuda.address = mirrors.address
    _cuda.launch = launch_and_copy_back
    driver.cuCtxSetCurrent(_cuda.context()._cuda)
