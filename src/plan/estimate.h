#ifndef QK_PLAN_ESTIMATE_H
#define QK_PLAN_ESTIMATE_H

#include "plan/plan.h"

/* A launch's microseconds on a model of the hardware. Good for ranking plans, and for nothing else. */
double qk_estimate(const qk_problem *problem, const qk_target *target, int sm_count, const qk_plan *plan, int64_t m);

#endif
