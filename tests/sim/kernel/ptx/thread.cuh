// Forcing it would double the time of a compile.
#define DEVICE inline

#define SIM_QUOTE(name) #name
#define SIM_NAME(name) SIM_QUOTE(name)

#define KERNEL(Arguments, threads, resident_blocks)                                                                    \
    static_assert(sizeof(Arguments) <= 4096, "a kernel's arguments take at most 4 KiB");                               \
    static_assert((threads) >= 1 && (threads) <= 1024, "a block has 1 to 1024 threads");                               \
    static void sim_kernel(const Arguments &arguments);                                                                \
    static void sim_run(const void *arguments) { sim_kernel(*(const Arguments *)arguments); }                          \
    extern "C" __attribute__((visibility("default"))) const sim::KernelInfo qkiln_sim_kernel = {                       \
        SIM_NAME(QK_KERNEL_NAME), sizeof(Arguments), threads, resident_blocks, sim_run, &sim::device};                 \
    static void sim_kernel(const Arguments &arguments)

namespace sim {
template <Type TYPE>
constexpr Format FORMAT = TYPE == Type::f16    ? Format::f16
                          : TYPE == Type::bf16 ? Format::bf16
                          : TYPE == Type::int8 ? Format::int8
                                               : Format::e4m3;
}

DEVICE int thread_index() { return sim::device.thread_index(); }
DEVICE u32 block_index() { return sim::device.block_index(); }
DEVICE u32 block_count() { return sim::device.block_count(); }

DEVICE void block_sync() { sim::device.block_sync(); }
DEVICE void block_sync_from_anywhere() { block_sync(); }
DEVICE void warp_sync() { sim::device.warp_sync(); }
DEVICE float warp_exchange(float value, int mask) { return sim::device.warp_exchange(value, mask); }
DEVICE int warp_uniform(int value) { return sim::device.warp_uniform(value); }
// An exchange in which each lane has a mask of its own.
DEVICE int from_lane(int value, int lane) {
    return __builtin_bit_cast(int, warp_exchange(__builtin_bit_cast(float, value), (thread_index() ^ lane) % WARP));
}
DEVICE u32 from_quad(u32 value, int index) { return (u32)from_lane((int)value, thread_index() / 4 * 4 + index); }
DEVICE int warp_sum(int value) {
    for (int mask = 1; mask < WARP; mask *= 2) value += from_lane(value, thread_index() ^ mask);
    return value;
}

DEVICE void pause_briefly() {}

// The model watches a wgmma's "registers" in the thread's stack, so they must be there.
template <class T> DEVICE void pin(T &value) { asm volatile("" ::"r"(&value) : "memory"); }
