/* What a plan asks of the hardware. These sizes mirror the shared-memory layouts in kernel_src. What every launch
 * needs takes the problem's packing too, as working that out again would cost more than the rest. */
#ifndef QK_PLAN_GEOMETRY_H
#define QK_PLAN_GEOMETRY_H

#include "kernel_src/arguments.h"
#include "plan/plan.h"
#include "problem/packed.h"

enum { QK_MAX_STAGES = 16, QK_MOST_WGMMA_RESIDENT = 6, QK_BLOCK_RESERVED_BYTES = 1024 };

bool qk_tiling_equal(const qk_tiling *a, const qk_tiling *b);
bool qk_plan_equal(const qk_plan *a, const qk_plan *b);
/* Of one team. */
static inline int qk_tiling_strips(const qk_tiling *tiling) { return tiling->strips * tiling->n_warps; }
/* The most parts into which a tile's K is cut. */
static inline int qk_k_parts(const qk_plan *plan) { return plan->split * (plan->tiling.abreast ? 1 : plan->teams); }
/* Whether the consumers take the registers of a whole producer warpgroup. */
bool qk_tiling_borrows_registers(const qk_tiling *tiling);
/* Whether a plan may have several teams. */
bool qk_tiling_has_teams(const qk_tiling *tiling);
/* Of one team. */
int qk_tiling_threads(const qk_tiling *tiling);
/* False where the compiler would have to spill. */
bool qk_tiling_fits_registers(const qk_problem *problem, const qk_target *target, const qk_tiling *tiling);
/* Blocks of one team that an SM's registers and threads must have room for; the compiler is held to it. */
int qk_tiling_resident_blocks(const qk_problem *problem, const qk_packing *packing, const qk_target *target,
                              const qk_tiling *tiling);
/* What an SM has room for may all be teams of one block. */
int qk_tiling_most_teams(const qk_problem *problem, const qk_packing *packing, const qk_target *target,
                         const qk_tiling *tiling);
/* Whether a cluster's partial sums overwrite the ring, rather than have memory of their own. */
bool qk_tiling_parts_in_ring(const qk_tiling *tiling);

/* With few tokens, such layers are bound by decoding and not by memory. */
bool qk_has_narrow_codes(const qk_problem *problem);

/* Whether the format needs scale_on_sums, and whether it allows it. */
bool qk_must_scale_sums(const qk_problem *problem);
bool qk_may_scale_sums(const qk_problem *problem);

/* Tiles of K in a stage of the ring, and the stages that all of K fills. */
int qk_step_tiles(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling);
int qk_k_steps(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling);

int qk_table_bytes(const qk_problem *problem, const qk_packing *packing);
int qk_stage_bytes(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling);
int qk_shared_bytes(const qk_problem *problem, const qk_packing *packing, const qk_plan *plan);

/* Blocks that one SM holds at once. */
int qk_sm_places(const qk_problem *problem, const qk_packing *packing, const qk_target *target, const qk_plan *plan);

/* Tiles of y along N, along M and in all, and their parts if every tile's K were split. With experts, that is the
 * most that any routing needs. */
int64_t qk_block_columns(const qk_problem *problem, const qk_tiling *tiling);
int64_t qk_block_rows(const qk_problem *problem, const qk_tiling *tiling, int64_t m);
int64_t qk_tile_count(const qk_problem *problem, const qk_tiling *tiling, int64_t m);
int64_t qk_block_count(const qk_problem *problem, const qk_plan *plan, int64_t m);
/* Whether two warpgroups use the tensor cores a step each, so that one still multiplies when the other stores. */
bool qk_tiling_takes_turns(const qk_problem *problem, const qk_target *target, const qk_tiling *tiling);
/* A persistent kernel's blocks can each do the work of several in turn. */
bool qk_tiling_is_persistent(const qk_problem *problem, const qk_tiling *tiling);
/* Whether spare warps can store y from the ring, while the consumers start on the next place. */
bool qk_tiling_has_couriers(const qk_problem *problem, const qk_tiling *tiling);
/* An expert's last tile is multiplied at this height, or at the first doubling of it that holds its rows. */
int qk_lowest_height(const qk_problem *problem, const qk_tiling *tiling);
/* The first tiles of y, whose K is not split. Persistent blocks in pairs that have more than one wave of tiles split
 * only the last, and only if it is at most half full. Teams abreast split only the tiles of each block's last. */
int64_t qk_whole_places(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m);
/* Whether the last wave after those is so empty that it is split by channels too. */
bool qk_halves_last_wave(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m);
/* Whether each block takes several places, if there are more than SMs. */
bool qk_blocks_persist(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m);
int64_t qk_launched_blocks(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m);
qk_grid_order qk_grid_order_of(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m);
qk_divisor qk_divisor_of(int64_t value);
/* Rows of x that the wgmma loop copies at once. With experts it is a power of two. */
int qk_box_tokens(const qk_problem *problem, const qk_tiling *tiling, int64_t m);

/* What the gather stages a row in, if the target has that much. */
int64_t qk_gather_shared_bytes(const qk_problem *problem);

/* A workspace holds x gathered for act-order, and then the mma loop's partial sums. The limits are the most that any
 * valid plan uses up to max_m. */
size_t qk_gathered_bytes(const qk_problem *problem, int64_t m);
size_t qk_partial_sums_limit(const qk_problem *problem, int64_t max_m);
size_t qk_workspace_limit(const qk_problem *problem, int64_t max_m);
size_t qk_plan_workspace(const qk_problem *problem, const qk_plan *plan, int64_t m);

/* qk_check_plan without the message: NULL if the plan can run, else why not. */
const char *qk_plan_fault(const qk_problem *problem, const qk_target *target, const qk_plan *plan, int64_t m);

#endif
