// Ordinary loads and stores. Kernels dereference no pointer themselves, so the simulator can check each access.
#pragma once
#include "ptx/thread.cuh"

// The start of dynamic shared memory. Kernels have no static shared memory.
DEVICE SharedAddress shared_base() {
    extern __shared__ __align__(1024) char shared_memory[];
    return (SharedAddress)__cvta_generic_to_shared(shared_memory);
}

template <class T> DEVICE T shared_load(SharedAddress from) { return *(const T *)__cvta_shared_to_generic(from); }
template <class T> DEVICE void shared_store(SharedAddress to, T value) { *(T *)__cvta_shared_to_generic(to) = value; }

// Neither __restrict__ nor __ldg: both let a load rise above wait_for_earlier_kernels.
template <class T> DEVICE T global_load(const void *from) { return *(const T *)from; }
template <class T> DEVICE void global_store(void *to, T value) { *(T *)to = value; }

// Predicated. For an `if` the compiler branches, and moves the work that makes the value behind each branch.
#define STORE_IF(store, ...)                                                                                           \
    asm volatile("{.reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted st.global." store ";}" ::"r"((int)wanted),    \
                 "l"(to), __VA_ARGS__                                                                                  \
                 : "memory")
DEVICE void global_store_if(bool wanted, void *to, u16 value) { STORE_IF("b16 [%1], %2", "h"(value)); }
DEVICE void global_store_if(bool wanted, void *to, u32 value) { STORE_IF("b32 [%1], %2", "r"(value)); }
DEVICE void global_store_if(bool wanted, void *to, Vector<u32, 2> value) {
    STORE_IF("v2.b32 [%1], {%2, %3}", "r"(value.at[0]), "r"(value.at[1]));
}
DEVICE void global_store_if(bool wanted, void *to, Vector<u32, 4> value) {
    STORE_IF("v4.b32 [%1], {%2, %3, %4, %5}", "r"(value.at[0]), "r"(value.at[1]), "r"(value.at[2]), "r"(value.at[3]));
}
#undef STORE_IF
