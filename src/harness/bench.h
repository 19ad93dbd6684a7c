/* One layer on a device, to be checked and timed at any M: by plan, or beside the read floor and cuBLAS. */
#ifndef QK_HARNESS_BENCH_H
#define QK_HARNESS_BENCH_H

#include "harness/cublas.h"
#include "harness/rotation.h"
#include "harness/trial.h"

typedef struct qk_bench {
    qk_trial trial; /* dense random activations, as zeros would draw less power */
    bool overlap;
    qk_rotation packed;
    size_t checkpoint_bytes;

    CUfunction floor; /* these come from qk_bench_add_baselines */
    const qk_cublas *cublas;
    qk_rotation dense;
    void *dense_x;
} qk_bench;

/* The layer must outlive the bench. Free the bench after a failure too. */
qk_status qk_bench_create(const qk_gpu *gpu, qk_op *op, const qk_layer *layer, int64_t max_m, bool overlap,
                          qk_bench *bench);
void qk_bench_free(qk_bench *bench);

/* `plan` is NULL for the op's own choice. */
qk_status qk_bench_check(qk_bench *bench, int64_t m, const qk_plan *plan, qk_verdict *verdict);
/* Times the plans against each other. It does not check them. */
qk_status qk_bench_time_plans(qk_bench *bench, int64_t m, const qk_plan *plans, int count, double *microseconds);

/* In microseconds. */
typedef struct qk_bench_times {
    double ours, floor, cublas; /* the last is NaN without cuBLAS */
} qk_bench_times;

/* `cublas` may be NULL. */
qk_status qk_bench_add_baselines(qk_bench *bench, qk_context *context, const qk_cublas *cublas);
/* Times qk_matmul against the baselines. */
qk_status qk_bench_time(qk_bench *bench, int64_t m, qk_bench_times *times);

#endif
