/* Shared by the self-tests and their kernel. Each program is correct unless it is told to make one mistake. */
#ifndef QK_SIM_SELFTEST_PROGRAMS_H
#define QK_SIM_SELFTEST_PROGRAMS_H

/* The first five set out[i] = in[i ^ 32] for 64 words. The products are of a [ROWS, DEPTH] and b [COLUMNS, DEPTH],
 * which lie in `in` in that order. ARITHMETIC turns each three words of `in` into four. The BYTE products have
 * rows of the same bytes, and so twice the depth. CONVERT turns each float of `in` into four words. */
enum program {
    EXCHANGE,
    ASYNC_COPY,
    PIPELINE,
    CLUSTER,
    OVERLAP,
    MMA,
    MMA_F16_SUMS,
    WGMMA,
    ARITHMETIC,
    BYTE_MMA,
    BYTE_WGMMA,
    CONVERT
};
enum { WORDS = 64, ROWS = 64, COLUMNS = 16, DEPTH = 64, SHARED_BYTES = 4096 };

/* F(mistake, program, error, part of the message) */
#define MISTAKES(F)                                                                                                    \
    F(LOAD_PAST_END, EXCHANGE, ILLEGAL_ADDRESS, "thread 63: a load of 4 bytes")                                        \
    F(STORE_BEFORE_START, EXCHANGE, ILLEGAL_ADDRESS, "offset -4 of an allocation")                                     \
    F(NULL_LOAD, EXCHANGE, ILLEGAL_ADDRESS, "not a device address")                                                    \
    F(MISALIGNED_LOAD, EXCHANGE, MISALIGNED_ADDRESS, "needs a multiple of 4")                                          \
    F(SHARED_PAST_END, EXCHANGE, ILLEGAL_ADDRESS, "the block has 4096 bytes")                                          \
    F(SHARED_MISALIGNED, EXCHANGE, MISALIGNED_ADDRESS, "a store at shared offset")                                     \
    F(NO_SYNC_BEFORE_READ, EXCHANGE, LAUNCH_FAILED, "no barrier orders them")                                          \
    F(NO_SYNC_BEFORE_REUSE, EXCHANGE, LAUNCH_FAILED, "no barrier orders them")                                         \
    F(SYNC_IN_ONE_LANE, EXCHANGE, LAUNCH_TIMEOUT, "deadlock in warp_sync; thread 1 of block 0 is in block_sync")       \
    F(DIVERGED_WARP, EXCHANGE, ILLEGAL_INSTRUCTION, "the warp diverges")                                               \
    F(WIDE_SHIFT, EXCHANGE, LAUNCH_FAILED, "a shift by a count out of range")                                          \
    F(INDEX_OVERFLOW, EXCHANGE, LAUNCH_FAILED, "a signed product overflows")                                           \
    F(ZERO_DIVISOR, EXCHANGE, LAUNCH_FAILED, "a division by zero")                                                     \
    F(REGISTER_PAST_END, EXCHANGE, LAUNCH_FAILED, "an array index out of bounds")                                      \
    F(EXCHANGE_WITH_ENDED_LANE, CONVERT, LAUNCH_FAILED, "reads lane 7, which has ended")                               \
    F(WAIT_FOR_TOO_FEW, ASYNC_COPY, LAUNCH_FAILED, "still in flight")                                                  \
    F(NO_SYNC_AFTER_WAIT, ASYNC_COPY, LAUNCH_FAILED, "races with")                                                     \
    F(END_DURING_COPY, ASYNC_COPY, LAUNCH_FAILED, "the block ends with 256 bytes of copies in flight")                 \
    F(NO_SYNC_AFTER_INIT, PIPELINE, LAUNCH_FAILED, "may not be initialised yet")                                       \
    F(NO_PUBLISH, PIPELINE, LAUNCH_FAILED, "before barrier_publish")                                                   \
    F(ONE_WARP_SKIPS_WAIT, PIPELINE, LAUNCH_FAILED, "races with")                                                      \
    F(RELEASE_BEFORE_READ, PIPELINE, LAUNCH_FAILED, "races with")                                                      \
    F(EXPECT_TOO_MUCH, PIPELINE, LAUNCH_TIMEOUT, "lacks 0 arrivals and 16 bytes")                                      \
    F(EXPECT_TOO_LITTLE, PIPELINE, LAUNCH_FAILED, "more than the 240 bytes")                                           \
    F(ARRIVE_TWICE, PIPELINE, LAUNCH_FAILED, "one arrival too many")                                                   \
    F(TEST_WRONG_PHASE, PIPELINE, LAUNCH_FAILED, "races with")                                                         \
    F(COPY_OVER_BARRIER, PIPELINE, LAUNCH_FAILED, "overlaps an mbarrier")                                              \
    F(NO_CLUSTER_WAIT, CLUSTER, LAUNCH_FAILED, "remote_store")                                                         \
    F(NO_CLUSTER_ARRIVE, CLUSTER, LAUNCH_FAILED, "no cluster_arrive before it")                                        \
    F(PEER_ENDS_EARLY, CLUSTER, LAUNCH_FAILED, "block 1, which has ended")                                             \
    F(NO_SUCH_RANK, CLUSTER, ILLEGAL_ADDRESS, "rank 2 in a cluster of 2")                                              \
    F(READ_BEFORE_WAIT, OVERLAP, LAUNCH_FAILED, "an earlier kernel writes it")                                         \
    F(WRITE_BEFORE_WAIT, OVERLAP, LAUNCH_FAILED, "an earlier kernel reads it")                                         \
    F(ONE_THREAD_WAITS, OVERLAP, LAUNCH_FAILED, "comes before wait_for_earlier_kernels")                               \
    F(END_WITHOUT_WAIT, OVERLAP, LAUNCH_FAILED, "no thread called wait_for_earlier_kernels")                           \
    F(LANE_ENDS_EARLY, MMA, ILLEGAL_INSTRUCTION, "needs all 32 lanes, but lane 7 has ended")                           \
    F(MISALIGNED_ROW, MMA, MISALIGNED_ADDRESS, "load_matrices at shared offset")                                       \
    F(NO_FENCE, WGMMA, LAUNCH_FAILED, "no wgmma_fence")                                                                \
    F(WRITE_A_AFTER_FENCE, WGMMA, LAUNCH_FAILED, "a write to wgmma's A registers")                                     \
    F(WRITE_SUMS_AFTER_FENCE, WGMMA, LAUNCH_FAILED, "a write to wgmma's sums")                                         \
    F(WRITE_A_IN_FLIGHT, WGMMA, LAUNCH_FAILED, "the A registers of a wgmma were changed")                              \
    F(SCALE_SUMS_IN_FLIGHT, WGMMA, LAUNCH_FAILED, "the sums of a wgmma were changed")                                  \
    F(NO_COMMIT, WGMMA, LAUNCH_FAILED, "ends with a wgmma in flight")                                                  \
    F(NO_WAIT_FOR_TENSOR, WGMMA, LAUNCH_FAILED, "at shared offset 0 races with")                                       \
    F(REFILL_IN_FLIGHT, WGMMA, LAUNCH_FAILED, "races with")                                                            \
    F(NO_PROXY_FENCE, WGMMA, LAUNCH_FAILED, "that takes a proxy fence")                                                \
    F(PLANES_OF_A_FLAT_MAP, WGMMA, ILLEGAL_INSTRUCTION, "a 3-D tensor_copy with a map of rank 2")                      \
    F(MISALIGNED_BOX, WGMMA, MISALIGNED_ADDRESS, "needs a multiple of 128")                                            \
    F(TAKE_MISSING_REGISTERS, WGMMA, LAUNCH_TIMEOUT, "deadlock in registers_grow")

/* The last two break no rule, and show only in the result. */
#define MISTAKE_NAME(name, ...) name,
enum mistake { NO_MISTAKE, MISTAKES(MISTAKE_NAME) WRONG_SWIZZLE, READ_FRESH_SHARED, WAIT_FIRST };

struct arguments {
    unsigned char map[128];
    unsigned long long in, out;
    int program, mistake, bf16, e4m3;
};

#endif
