// All that a compiled kernel and the device model know of each other. It includes nothing, so kernels compile fast.
#ifndef QK_SIM_ABI_H
#define QK_SIM_ABI_H

namespace sim {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

enum class Format : int { f16, bf16, int8, e4m3 };
enum class Access : int { read, write };

// F(result, name, parameters...): what the device model does for the running thread.
#define SIM_INSTRUCTIONS(F)                                                                                            \
    F(int, thread_index, void)                                                                                         \
    F(u32, block_index, void)                                                                                          \
    F(u32, block_count, void)                                                                                          \
    F(void, block_sync, void)                                                                                          \
    F(void, warp_sync, void)                                                                                           \
    F(int, warp_uniform, int value)                                                                                    \
    F(float, warp_exchange, float value, int mask)                                                                     \
    F(void, undefined_behaviour, const char *what, const char *file, u32 line)                                         \
    F(u32, shared_base, void)                                                                                          \
    F(void *, shared_bytes, u32 address, u32 size, u32 alignment, Access access)                                       \
    F(void *, global_bytes, const void *address, u32 size, u32 alignment, Access access)                               \
    F(void, let_next_kernel_start, void)                                                                               \
    F(void, wait_for_earlier_kernels, void)                                                                            \
    F(u32, pair_fma, Format format, u32 a, u32 b, u32 c)                                                               \
    F(u32, pair_from_floats, Format format, float low, float high)                                                     \
    F(float, to_float, Format format, u16 bits)                                                                        \
    F(float, float_fma, float a, float b, float c)                                                                     \
    F(float, power_of_two, float exponent)                                                                             \
    F(float, error_function, float x)                                                                                  \
    F(u32, pair_from_e4m3, u16 codes)                                                                                  \
    F(u8, e4m3_from_float, float value)                                                                                \
    F(void, async_copy, u32 to, const void *from, u32 bytes)                                                           \
    F(void, async_commit, void)                                                                                        \
    F(void, async_wait, int pending)                                                                                   \
    F(void, barrier_init, u32 address, u32 arrivals)                                                                   \
    F(void, barrier_publish, void)                                                                                     \
    F(void, barrier_arrive, u32 address, u32 bytes)                                                                    \
    F(void, barrier_wait, u32 address, u32 parity)                                                                     \
    F(bool, barrier_test, u32 address, u32 parity)                                                                     \
    F(void, bulk_copy, u32 to, const void *from, u32 bytes, u32 barrier)                                               \
    F(void, tensor_copy, u32 to, const void *map, u32 rank, int column, int row, int plane, u32 barrier)               \
    F(void, tensor_map_prefetch, const void *map)                                                                      \
    F(void, proxy_fence, void)                                                                                         \
    F(void, cluster_arrive, void)                                                                                      \
    F(void, cluster_wait, void)                                                                                        \
    F(u32, in_block, u32 address, int rank)                                                                            \
    F(void, remote_store, u32 to, const void *value, u32 barrier)                                                      \
    F(void, load_matrices, u32 *matrices, u32 row)                                                                     \
    F(void, mma, Format format, void *sums, const u32 *a, u32 b_low, u32 b_high)                                       \
    F(void, mma_f16_sums, u32 *sums, const u32 *a, u32 b_low, u32 b_high)                                              \
    F(void, wgmma_fence, void)                                                                                         \
    F(void, wgmma, Format format, int columns, bool add, void *sums, const u32 *a, u64 descriptor)                     \
    F(void, wgmma_commit, void)                                                                                        \
    F(void, wgmma_wait, int pending)                                                                                   \
    F(void, set_registers, int count, bool grow)

struct Instructions {
#define SIM_FIELD(result, name, ...) result (*name)(__VA_ARGS__);
    SIM_INSTRUCTIONS(SIM_FIELD)
#undef SIM_FIELD
};

// What a binary exports, as `qkiln_sim_kernel`. The driver fills in `instructions` when it loads the binary.
struct KernelInfo {
    const char *name;
    u32 argument_bytes;
    int max_threads, resident_blocks;
    void (*run)(const void *arguments);
    Instructions *instructions;
};

} // namespace sim

#endif
