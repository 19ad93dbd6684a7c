// Programmatic dependent launch. Older targets start a kernel only after the last has ended, so these do nothing.
#pragma once
#include "ptx/thread.cuh"

// The next kernel may start once every block has had a thread call this, or has ended.
DEVICE void let_next_kernel_start() {
    if constexpr (__CUDA_ARCH__ >= 900) asm volatile("griddepcontrol.launch_dependents;");
}

// Until this returns, a thread may touch nothing in global memory but packed weights. It may prefetch to L2.
DEVICE void wait_for_earlier_kernels() {
    if constexpr (__CUDA_ARCH__ >= 900) asm volatile("griddepcontrol.wait;" ::: "memory");
}

// For a thread that has not waited, and reads what a kernel wrote that is known to have ended.
DEVICE void drop_cached_lines() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
