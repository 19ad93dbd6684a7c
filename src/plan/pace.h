/* When a matmul loads its weights, and lets the next kernel start. The mma loop reads only `early_blocks`, and has the
 * rest compiled in. */
#ifndef QK_PLAN_PACE_H
#define QK_PLAN_PACE_H

#include "kernel_src/arguments.h"
#include "plan/plan.h"
#include "problem/packed.h"

/* `overlap` is false for a launch that waits for the last to end. */
qk_pace qk_pace_of(const qk_problem *problem, const qk_packing *packing, const qk_target *target, const qk_plan *plan,
                   int64_t blocks, int sm_count, bool overlap);

#endif
