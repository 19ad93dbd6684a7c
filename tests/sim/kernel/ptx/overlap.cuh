DEVICE void let_next_kernel_start() {
    if constexpr (__CUDA_ARCH__ >= 900) sim::device.let_next_kernel_start();
}

DEVICE void drop_cached_lines() {}

DEVICE void wait_for_earlier_kernels() {
    if constexpr (__CUDA_ARCH__ >= 900) sim::device.wait_for_earlier_kernels();
}
