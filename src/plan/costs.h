/* The prices in the planner's model of the hardware. A step is 128 of K for a team's warps, and a fragment is 16
 * channels by 8 tokens of sums. */
#ifndef QK_PLAN_COSTS_H
#define QK_PLAN_COSTS_H

/* Kernels that differ enough to have prices of their own. */
typedef enum qk_loop {
    QK_LOOP_MMA,
    QK_LOOP_MMA_TEAMS,    /* whose warps each have a part of K */
    QK_LOOP_LOWEST_WGMMA, /* up to 16 tokens */
    QK_LOOP_LOW_WGMMA,    /* up to 32 */
    QK_LOOP_HIGH_WGMMA,   /* more, on one warpgroup */
    QK_LOOP_WIDE_WGMMA,   /* on two */
    QK_LOOPS
} qk_loop;

/* In microseconds, but for the last two groups. */
typedef struct qk_costs {
    /* To start: a launch; more if it cannot start early; each block of an SM, stage, and KiB of unshared x
     * in a ring. */
    double start, late_start, launch, stage, fill;
    double no_room;  /* for the gather, which must wait for the last launch to end */
    double shortest; /* that any launch takes */
    /* To start again in a later wave: a block; more in a cluster; more to find its expert. */
    double block, cluster, expert;
    /* What a step takes from its SM: to decode a strip, to multiply it by a token, and to load a KiB. */
    double decode, tensor, x_load, weight_load;
    /* What it takes a warp alone: the step, each of its strips, each strip and token, and a trip to memory. */
    double step, strip, strip_token, latency;
    double gathered_step, gathered_team; /* more behind a gather: for each step, and once for each team */
    /* What the whole card takes: for a megabyte of weights, for a KiB from L2, and more for one of unshared x. */
    double megabyte, l2, unshared;
    /* To end, in all and for each fragment: with several teams, with two blocks that share K, and with more. */
    double store, teams, team_part, pair, pair_part, split, part, rank;
    double crowded_split; /* more for each block of an SM, where more than two share K */
    /* Shares of a block, for load_of_busiest_sm; and the columns of blocks at which half of x counts as shared. */
    double uneven, crowding, idle, queued, gather, in_clusters, sharing;
    double halved; /* what is left of a last wave's time when it is split by channels too */
} qk_costs;

extern const qk_costs qk_fitted_costs[QK_LOOPS];

#endif
