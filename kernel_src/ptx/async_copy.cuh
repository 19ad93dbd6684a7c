// cp.async: 16 bytes a thread, from global to shared memory, past L1. Both addresses are multiples of 16.
#pragma once
#include "ptx/thread.cuh"

DEVICE void async_copy(SharedAddress to, const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// With `zeros` it reads nothing.
DEVICE void async_copy_or_zeros(SharedAddress to, const void *from, bool zeros) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(zeros ? 0 : 16) : "memory");
}

DEVICE void async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Covers this thread's copies only: other threads may read them after a barrier.
template <int PENDING> DEVICE void async_wait() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
