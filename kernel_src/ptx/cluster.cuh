// Clusters: consecutive blocks that run together and can write each other's shared memory.
#pragma once
#include "ptx/thread.cuh"

// Whole warps call these. A wait returns once every thread of the cluster has arrived or ended.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// The same place in the shared memory of the cluster's block `rank`.
DEVICE SharedAddress in_block(SharedAddress local, int rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(local) : "r"(rank));
    return local;
}

// Counts 16 bytes off the barrier. Both addresses come from in_block, for one rank.
DEVICE void remote_store(SharedAddress to, Vector<u32, 4> value, SharedAddress barrier) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
        "r"(value.at[0]), "r"(value.at[1]), "r"(value.at[2]), "r"(value.at[3]), "r"(barrier)
        : "memory");
}
