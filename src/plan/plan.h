/* Pure functions from a problem, a target and M to a kernel and its launch geometry. */
#ifndef QK_PLAN_PLAN_H
#define QK_PLAN_PLAN_H

#include "plan/target.h"
#include "problem/problem.h"

/* The part of a plan that is compiled in. A block makes `tokens` by 16 * strips * n_warps outputs. */
typedef struct qk_tiling {
    int tokens;
    int strips;         /* strips of 16 channels for each warp */
    int n_warps;        /* warps side by side along N */
    int k_warps;        /* warps that share a strip and split its K; the mma loop only */
    int stages;         /* depth of the mma loop's ring, which cp.async needs as a constant; 0 for wgmma */
    bool scale_on_sums; /* scale each group's fp32 sums, and not each weight */
    bool abreast;       /* a plan's teams each make such a tile of their own, and only the last splits K */
} qk_tiling;

static inline bool qk_uses_wgmma(const qk_tiling *tiling) { return tiling->stages == 0; }

typedef struct qk_plan {
    qk_tiling tiling;
    int split;  /* blocks that share K, but see qk_whole_places: a cluster for wgmma, workspace slices for mma */
    int stages; /* depth of the shared-memory ring */
    int teams;  /* copies of a wgmma tiling's warps and ring in one block, which share its K unless abreast; else 1 */
} qk_plan;

enum { QK_MAX_TILINGS = 13, QK_MAX_SPLIT = 8, QK_MAX_CANDIDATES = 1248, QK_PLAN_TEXT_BYTES = 128 };

/* Refuses what the target cannot run, and settles QK_BACKEND_DEFAULT unless both loops can serve the op. The
 * functions below need that done. */
qk_status qk_choose_backend(qk_problem *problem, const qk_target *target);

/* An op's matmul kernels, and the range of M in which plans may use each. Neither depends on the SM count. */
typedef struct qk_tiling_range {
    qk_tiling tiling;
    int64_t min_m, max_m;
} qk_tiling_range;

int qk_list_tilings(const qk_problem *problem, const qk_target *target, qk_tiling_range tilings[QK_MAX_TILINGS]);

/* The untuned plan. */
qk_plan qk_choose_plan(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m, int max_split);
/* The same with the tiling given, which may be outside its range of M. */
qk_plan qk_choose_for_tiling(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m, int max_split,
                             const qk_tiling *tiling);
/* The plans that are worth timing at this M. All are valid, and use the op's own kernels. */
int qk_list_candidates(const qk_problem *problem, const qk_target *target, int sm_count, int64_t m,
                       qk_plan plans[QK_MAX_CANDIDATES]);
/* Whether a plan can run. It may use any tiling that the kernels can be compiled for, and any M. */
qk_status qk_check_plan(const qk_problem *problem, const qk_target *target, const qk_plan *plan, int64_t m);

/* "wgmma tokens=16 strips=1 ...", the form in which tuning results are stored. */
void qk_plan_to_text(const qk_plan *plan, char text[QK_PLAN_TEXT_BYTES]);
bool qk_plan_from_text(const char *text, qk_plan *plan);

/* Plans are chosen for buckets of M, each at its largest M. They depend on the backend that the op has. */
enum { QK_BUCKETS = 376 }; /* at most */
int qk_bucket_count(const qk_problem *problem);
int qk_bucket_of(const qk_problem *problem, int64_t m);
int64_t qk_bucket_first(const qk_problem *problem, int bucket);
int64_t qk_bucket_top(const qk_problem *problem, int bucket);

#endif
