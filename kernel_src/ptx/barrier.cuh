// mbarriers: 8 bytes of shared memory whose phase ends when its arrivals and its expected bytes have all come.
#pragma once
#include "ptx/thread.cuh"

constexpr u32 MOST_ARRIVALS = (1 << 20) - 1;

DEVICE void barrier_init(SharedAddress barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Makes new barriers visible to the copy engine and to the cluster.
DEVICE void barrier_publish() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

DEVICE void barrier_arrive(SharedAddress barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void barrier_arrive_expecting(SharedAddress barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Returns once the phase of this parity has ended.
DEVICE void barrier_wait(SharedAddress barrier, u32 parity) {
    asm volatile("{.reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// Likewise, but with longer sleeps between its tests, which leave more of the card's power limit to the products.
DEVICE void barrier_wait_asleep(SharedAddress barrier, u32 parity) {
    constexpr u32 MOST_NANOSECONDS = 100000;
    asm volatile("{.reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1, %2;\n"
                 "@!done bra again;}" ::"r"(barrier),
                 "r"(parity), "n"(MOST_NANOSECONDS)
                 : "memory");
}

// Whether barrier_wait would return at once.
DEVICE bool barrier_has_passed(SharedAddress barrier, u32 parity) {
    u32 passed;
    asm volatile("{.reg .pred done; mbarrier.test_wait.parity.shared::cta.b64 done, [%1], %2; selp.b32 %0, 1, 0, done;}"
                 : "=r"(passed)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return passed;
}
