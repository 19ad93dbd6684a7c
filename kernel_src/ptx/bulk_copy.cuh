// Hopper's copy engine. Each copy counts its bytes off an mbarrier.
#pragma once
#include "ptx/thread.cuh"

// True for one lane of a whole warp, always the same. Behind `lane == 0` the compiler would wrap each copy in a loop.
DEVICE bool is_elected() {
    u32 elected;
    asm volatile("{.reg .pred leader; elect.sync _|leader, ~0; selp.b32 %0, 1, 0, leader;}" : "=r"(elected));
    return elected;
}

// What is read once should leave L2 first, and not push out the activations.
DEVICE u64 l2_policy(bool read_once) {
    u64 policy;
    if (read_once) asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    else asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

// Both addresses and the size are multiples of 16.
DEVICE void bulk_copy(SharedAddress to, const void *from, u32 bytes, SharedAddress barrier, u64 policy) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
                 : "memory");
}

// Later copies and wgmmas then come after the threads' writes to shared memory that this one has seen.
DEVICE void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// As aligned as a copy.
DEVICE void bulk_prefetch_to_l2(const void *from, u32 bytes, u64 policy) {
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from), "r"(bytes), "l"(policy));
}

// One box of a 2-D tensor map that lies in the kernel's arguments. What is outside the tensor reads as zeros.
DEVICE void tensor_copy(SharedAddress to, const void *map, int column, int row, SharedAddress barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
                 "l"(map), "r"(column), "r"(row), "r"(barrier)
                 : "memory");
}

// Likewise for a 3-D map, from its first column.
DEVICE void tensor_copy_planes(SharedAddress to, const void *map, int row, int plane, SharedAddress barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {0, %2, %3}], [%4];" ::"r"(to),
                 "l"(map), "r"(row), "r"(plane), "r"(barrier)
                 : "memory");
}

DEVICE void tensor_map_prefetch(const void *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }
