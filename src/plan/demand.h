/* What a launch asks of the card, in the counts that qk_costs puts a price on. */
#ifndef QK_PLAN_DEMAND_H
#define QK_PLAN_DEMAND_H

#include "plan/costs.h"
#include "plan/plan.h"

typedef struct qk_demand {
    qk_loop loop;
    double blocks, columns; /* which read the same x */
    double split, teams;
    double stages;              /* of one step each, that would have as much on its way */
    double steps;               /* of one team */
    double strips, warp_strips; /* of a team, and of one warp */
    double effort;              /* to decode a strip's tile, against 4-bit integers in groups of 128 */
    double tokens;              /* that the tensor cores multiply, of which 8-bit ones count half */
    double x_kib, weight_kib;   /* that a team loads in a step */
    double fragments;           /* of a block */
    double megabytes;           /* of weights */
    double x_megabytes;

    double sms, places, wave; /* the blocks that one SM holds, and that the card does */
    double full_waves;        /* before the last */
    double mean, most;        /* of the last wave's blocks on an SM */
    double room, early;       /* the shares of blocks that fit beside a like launch, and that load there */
    bool large_clusters, persistent, experts, gathered;
    bool double_steps, scales_sums, narrow_x; /* the last for 8-bit activations */
    bool halves;                              /* the last wave is split by channels too */
    bool shuts_out_gather;                    /* of an SM that one block has to itself */
} qk_demand;

qk_demand qk_demand_of(const qk_problem *problem, const qk_target *target, int sm_count, const qk_plan *plan,
                       int64_t m);

#endif
