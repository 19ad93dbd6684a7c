/* Times an expert layer and its stages, beside the read floor and cuBLAS. */
#ifndef QK_HARNESS_MIXTURE_BENCH_H
#define QK_HARNESS_MIXTURE_BENCH_H

#include "harness/bench.h"
#include "harness/mixture.h"

/* Launches take turns on long rows of experts. Each starts at another place, chosen so that no two of them touch the
 * same expert, and together they read far more than L2 holds. */
typedef struct qk_mixture_bench {
    const qk_mixture *mixture;
    int64_t touched; /* experts that have rows */
    int turns;
    int64_t *starts; /* of each turn, in experts */
    void *experts[2];
    size_t touched_bytes; /* as a checkpoint holds them */
} qk_mixture_bench;

/* The mixture has two banks and has been checked. Free the bench after a failure too. */
qk_status qk_mixture_bench_create(const qk_mixture *mixture, qk_mixture_bench *bench);
void qk_mixture_bench_free(qk_mixture_bench *bench);

/* In microseconds. cuBLAS makes only the two products of each expert that has rows. */
typedef struct qk_mixture_times {
    qk_bench_times layer;
    double stages[QK_STAGES]; /* each repeated on its own */
} qk_mixture_times;

/* `cublas` may be NULL. */
qk_status qk_mixture_bench_time(const qk_mixture_bench *bench, qk_context *context, const qk_cublas *cublas,
                                qk_mixture_times *times);
/* Times plans for one of the products against each other. It does not check them. */
qk_status qk_mixture_bench_time_plans(const qk_mixture_bench *bench, qk_stage stage, const qk_plan *plans, int count,
                                      double *microseconds);

#endif
