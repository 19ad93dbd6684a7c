/* One layer on a device, to be checked and timed at any M: by plan, or beside the read floor and cuBLAS. */
#ifndef QK_HARNESS_BENCH_H
#define QK_HARNESS_BENCH_H

#include "harness/cublas.h"
#include "harness/rotation.h"
#include "harness/trial.h"

/* What cuBLAS multiplies for one shape: fp16 weights that are spread as 4-bit ones are, and random activations. */
typedef struct qk_dense {
    const qk_cublas *cublas; /* NULL for no comparison */
    qk_rotation weights;
    void *x, *y;
} qk_dense;

/* `cublas` may be NULL. Free it after a failure too. */
qk_status qk_dense_create(const qk_gpu *gpu, const qk_cublas *cublas, int64_t max_m, int64_t n, int64_t k,
                          qk_dense *dense);
void qk_dense_free(const qk_gpu *gpu, qk_dense *dense);

typedef struct qk_bench {
    qk_trial trial; /* dense random activations, as zeros would draw less power */
    bool overlap;
    qk_rotation packed;
    size_t checkpoint_bytes;

    CUfunction floor; /* these come from qk_bench_add_baselines */
    const qk_dense *dense;
} qk_bench;

/* The layer must outlive the bench. Free the bench after a failure too. */
qk_status qk_bench_create(const qk_gpu *gpu, qk_op *op, const qk_layer *layer, qk_inputs inputs, bool overlap,
                          qk_bench *bench);
void qk_bench_free(qk_bench *bench);

/* `plan` is NULL for the op's own choice. */
qk_status qk_bench_check(qk_bench *bench, int64_t m, const qk_plan *plan, qk_verdict *verdict);
/* Times the plans against each other. It does not check them. If `briefly`, they share turns of the rotation. */
qk_status qk_bench_time_plans(qk_bench *bench, int64_t m, const qk_plan *plans, int count, bool briefly,
                              double *microseconds);

/* In microseconds. */
typedef struct qk_bench_times {
    double ours, floor, cublas; /* the last is NaN without cuBLAS */
} qk_bench_times;

/* `dense` has the layer's shape, and must outlive the bench's use of it. */
qk_status qk_bench_add_baselines(qk_bench *bench, qk_context *context, const qk_dense *dense);
/* Times qk_matmul against the baselines. */
qk_status qk_bench_time(qk_bench *bench, int64_t m, qk_bench_times *times);
/* Checks, then times, and adds the times to `sum`. They are NaN for a result that is wrong. */
qk_status qk_bench_measure(qk_bench *bench, int64_t m, qk_verdict *verdict, qk_bench_times *times, qk_bench_times *sum);

#endif
