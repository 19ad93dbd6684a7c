/* A model of the hardware. Its microseconds are good for ranking plans, and for nothing else. */
#ifndef QK_PLAN_ESTIMATE_H
#define QK_PLAN_ESTIMATE_H

#include "plan/costs.h"
#include "plan/demand.h"

double qk_microseconds(const qk_costs *cost, const qk_demand *of);

/* What a launch takes to start and to end, and what each of its three limits would take if the others were free. */
typedef struct qk_estimate_parts {
    double start, end, warp, sm, card;
} qk_estimate_parts;

qk_estimate_parts qk_estimate_parts_of(const qk_demand *of);

static inline double qk_estimate_of(const qk_demand *of) { return qk_microseconds(&qk_fitted_costs[of->loop], of); }

static inline double qk_estimate(const qk_problem *problem, const qk_target *target, int sm_count, const qk_plan *plan,
                                 int64_t m) {
    const qk_demand demand = qk_demand_of(problem, target, sm_count, plan, m);
    return qk_estimate_of(&demand);
}

#endif
