// Reading memory that is used once.
#pragma once
#include "ptx/memory.cuh"

// 16 aligned bytes, which take no room in L1. Not .nc, so it stays below wait_for_earlier_kernels.
DEVICE Vector<u32, 4> global_load_once(const void *from) {
    Vector<u32, 4> words;
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "l"(from)
                 : "memory");
    return words;
}

// Allowed before wait_for_earlier_kernels, even on what they write: L2 is the point of coherence, so their stores
// reach the prefetched line, and a later load cannot get stale data.
DEVICE void prefetch_to_l2(const void *from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }
