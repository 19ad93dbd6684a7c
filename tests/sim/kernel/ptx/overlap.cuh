// The model lets the next kernel start at once, as it may when a kernel calls this first of all.
DEVICE void let_next_kernel_start() {}

DEVICE void wait_for_earlier_kernels() {
    if constexpr (__CUDA_ARCH__ >= 900) sim::device.wait_for_earlier_kernels();
}
