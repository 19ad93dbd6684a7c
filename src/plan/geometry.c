#include "plan/geometry.h"

#include "base/integers.h"
#include "base/numbers.h"

#include <inttypes.h>

enum { WARP = 32, FRAGMENT_BYTES = 512, BAND_BYTES = 2048, MAX_WORKSPACE_BYTES = 16 << 20 };

static int block_fragments(const qk_tiling *tiling) { return qk_tiling_strips(tiling) * tiling->tokens / 8; }
static int thread_sums(const qk_tiling *tiling) {
    return tiling->strips * tiling->tokens / (tiling->scale_on_sums ? 1 : 2);
}

bool qk_tiling_equal(const qk_tiling *a, const qk_tiling *b) {
    return a->tokens == b->tokens && a->strips == b->strips && a->n_warps == b->n_warps && a->k_warps == b->k_warps &&
           a->stages == b->stages && a->scale_on_sums == b->scale_on_sums && a->abreast == b->abreast;
}

bool qk_plan_equal(const qk_plan *a, const qk_plan *b) {
    return qk_tiling_equal(&a->tiling, &b->tiling) && a->split == b->split && a->stages == b->stages &&
           a->teams == b->teams;
}

bool qk_tiling_borrows_registers(const qk_tiling *tiling) {
    return qk_uses_wgmma(tiling) && tiling->n_warps == 8 &&
           (thread_sums(tiling) > 64 || tiling->tokens * tiling->strips >= 128);
}

/* One warpgroup alone waits for each of these small wgmmas. Larger ones are limited by shared memory. */
bool qk_tiling_has_teams(const qk_tiling *tiling) {
    return qk_uses_wgmma(tiling) && tiling->n_warps == 4 && tiling->tokens * tiling->strips <= 64;
}

int qk_tiling_threads(const qk_tiling *tiling) {
    if (!qk_uses_wgmma(tiling)) return tiling->n_warps * tiling->k_warps * WARP;
    return (tiling->n_warps + (qk_tiling_borrows_registers(tiling) ? 4 : 1)) * WARP;
}

static int registers_needed(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling) {
    const int operands = 16 * packing->x_bytes, codes = (int)qk_max(INT64_C(2) * qk_type_bits(packing->code), 4);
    const int groups =
        4 + packing->group_bytes / 16 + (packing->scale_type == QK_LUT8 ? 16 : 0) + (packing->groups_apart ? 20 : 0);
    const int token_scales = problem->x_scales == QK_X_SCALES_BLOCK
                                 ? tiling->tokens * 3 / 8 + (packing->tile_groups > 1 ? 8 : 0)
                             : packing->x_bytes == 1 ? 16
                                                     : 0;
    const int needed = thread_sums(tiling) + tiling->strips * (operands + codes + groups) + token_scales;
    if (qk_uses_wgmma(tiling)) {
        /* ptxas works out a double step's second scales while the first are in use. */
        const int least = !tiling->scale_on_sums && qk_step_tiles(problem, packing, tiling) > 1 ? 80 : 0;
        return (int)qk_max(qk_round_up(needed + 16, 8), least);
    }
    /* ptxas overlaps a tile's runs of products, and each holds its scales. */
    const int runs = tiling->scale_on_sums && packing->tile_groups > 1 ? 8 * packing->tile_groups : 0;
    return (int)qk_min(qk_round_up(needed + runs + 56, 8), 256);
}

/* Each strip holds the addresses of its groups. */
static bool fits_with_groups_apart(const qk_problem *problem, const qk_tiling *tiling) {
    if (qk_uses_wgmma(tiling)) return !problem->experts || tiling->tokens <= 192;
    if (problem->x_scales == QK_X_SCALES_BLOCK && tiling->tokens == 32) return tiling->strips == 1;
    return thread_sums(tiling) < 96;
}

/* With so many sums there is room only for the simpler decoders. The limits are where ptxas was seen to spill. */
bool qk_tiling_fits_registers(const qk_problem *problem, const qk_target *target, const qk_tiling *tiling) {
    const qk_packing packing = qk_packing_of(problem);
    if (packing.groups_apart) return fits_with_groups_apart(problem, tiling);
    if (qk_uses_wgmma(tiling) || thread_sums(tiling) < 96) return true;
    const bool narrow = qk_type_bits(packing.code) <= 4;
    const bool emulated = problem->activation == QK_E4M3 && target->capability >= 90 && target->capability < 120;
    if (tiling->scale_on_sums) return packing.tile_groups < 4 && !emulated;
    const bool tight = problem->gate || problem->activation == QK_BF16;
    return narrow && packing.group_bytes <= 48 && packing.scale_type != QK_LUT8 &&
           !(problem->flags & QK_OP_F16_ACCUMULATE) && !(tight && problem->zeros == QK_ZEROS_INT);
}

int qk_tiling_resident_blocks(const qk_problem *problem, const qk_packing *packing, const qk_target *target,
                              const qk_tiling *tiling) {
    /* Each of an SM's four schedulers has 512 registers a lane. */
    const int warps =
        (int)qk_min(512 / registers_needed(problem, packing, tiling) * INT64_C(4), target->sm_threads / WARP);
    return (int)qk_min(qk_max(warps * WARP / qk_tiling_threads(tiling), 1),
                       qk_uses_wgmma(tiling) ? QK_MOST_WGMMA_RESIDENT : 16);
}

int qk_tiling_most_teams(const qk_problem *problem, const qk_packing *packing, const qk_target *target,
                         const qk_tiling *tiling) {
    return qk_tiling_has_teams(tiling) ? qk_tiling_resident_blocks(problem, packing, target, tiling) : 1;
}

bool qk_tiling_parts_in_ring(const qk_tiling *tiling) { return block_fragments(tiling) > 16; }

bool qk_has_narrow_codes(const qk_problem *problem) { return qk_type_bits(problem->weight) <= 3; }

/* 8-bit operands have no room for a scale, and Hopper adds FP8 products in fewer bits than fp32. */
bool qk_must_scale_sums(const qk_problem *problem) {
    return qk_has_8_bit_x(problem) && (problem->group_size != QK_WHOLE_ROW || problem->activation == QK_E4M3 ||
                                       problem->x_scales == QK_X_SCALES_BLOCK);
}

/* Unscaled weights could overflow fp16 sums. */
bool qk_may_scale_sums(const qk_problem *problem) {
    if (qk_has_8_bit_x(problem)) return qk_must_scale_sums(problem);
    const int groups = qk_packing_of(problem).tile_groups;
    return groups >= 1 && groups <= 4 && problem->zeros <= QK_ZEROS_INT && !(problem->flags & QK_OP_F16_ACCUMULATE);
}

int qk_table_bytes(const qk_problem *problem, const qk_packing *packing) {
    const int entries = packing->table_entries;
    const int scale_table = problem->scale_type == QK_LUT8 ? 1024 : 0;
    return (int)qk_round_up(entries * (entries > WARP ? WARP * INT64_C(4) : 4), 1024) + scale_table;
}

/* Wider codes would leave the ring too few stages. Scales on the weights take more registers, and groups stored apart
 * then leave none for a second tile. */
static int most_bits_of_double_steps(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling) {
    if (tiling->scale_on_sums) return packing->tile_groups == 1 ? 4 : 0;
    return packing->groups_apart ? 0 : qk_has_float_zeros(problem) ? 2 : 3;
}

/* The lowest tiles are bound by instruction issue, and two in a step halve what barriers and copies take of that. A
 * large table needs the room, and a batch-invariant op must cut K at the same places in every tiling. */
int qk_step_tiles(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling) {
    const bool lowest = qk_uses_wgmma(tiling) && tiling->tokens <= 16 && tiling->strips == 1;
    if (!lowest || problem->experts || problem->flags & QK_OP_BATCH_INVARIANT) return 1;
    const bool narrow = qk_type_bits(packing->code) <= most_bits_of_double_steps(problem, packing, tiling);
    const bool small = narrow && packing->table_entries <= WARP && packing->x_bytes == 2;
    return small && packing->k % (2 * QK_TILE_K) == 0 ? 2 : 1;
}

int qk_k_steps(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling) {
    return packing->k_tiles / qk_step_tiles(problem, packing, tiling);
}

int qk_stage_bytes(const qk_problem *problem, const qk_packing *packing, const qk_tiling *tiling) {
    return tiling->k_warps * qk_step_tiles(problem, packing, tiling) *
           (tiling->tokens * QK_TILE_K * packing->x_bytes + qk_tiling_strips(tiling) * packing->strip_bytes);
}

static int64_t cluster_parts_bytes(const qk_plan *plan) {
    return plan->split > 1 ? qk_round_up(block_fragments(&plan->tiling), plan->split) * FRAGMENT_BYTES : 0;
}

int qk_shared_bytes(const qk_problem *problem, const qk_packing *packing, const qk_plan *plan) {
    const qk_tiling *tiling = &plan->tiling;
    const int ring =
        qk_table_bytes(problem, packing) + plan->teams * plan->stages * qk_stage_bytes(problem, packing, tiling);
    if (!qk_uses_wgmma(tiling)) {
        const int parts = tiling->k_warps > 1 ? tiling->k_warps * block_fragments(tiling) * FRAGMENT_BYTES : 0;
        return (int)qk_max(ring, parts);
    }
    const int barriers = (plan->teams * (plan->stages + 2) + 3) * 16;
    const int notices = problem->experts && qk_tiling_is_persistent(problem, tiling) ? plan->stages * 16 : 0;
    const int mailboxes = qk_tiling_has_couriers(problem, tiling) ? 64 : 0;
    const int of_teams = (plan->teams - 1) * block_fragments(tiling) * FRAGMENT_BYTES;
    return ring + barriers + mailboxes + notices + of_teams +
           (qk_tiling_parts_in_ring(tiling) ? 0 : (int)cluster_parts_bytes(plan));
}

int qk_sm_places(const qk_problem *problem, const qk_packing *packing, const qk_target *target, const qk_plan *plan) {
    const int room = (target->shared_bytes + QK_BLOCK_RESERVED_BYTES) /
                     (qk_shared_bytes(problem, packing, plan) + QK_BLOCK_RESERVED_BYTES);
    return (int)qk_min(qk_tiling_resident_blocks(problem, packing, target, &plan->tiling) / plan->teams, room);
}

int64_t qk_block_columns(const qk_problem *problem, const qk_tiling *tiling) {
    return qk_ceil_div(qk_round_up(problem->n, QK_TILE_N) / QK_STRIP_N, qk_tiling_strips(tiling));
}

int64_t qk_block_rows(const qk_problem *problem, const qk_tiling *tiling, int64_t m) {
    const int64_t started = qk_min(m, qk_max(problem->experts, 1)); /* by one row each */
    return started + (m - started) / tiling->tokens;
}

int64_t qk_tile_count(const qk_problem *problem, const qk_tiling *tiling, int64_t m) {
    return qk_block_columns(problem, tiling) * qk_block_rows(problem, tiling, m);
}

int64_t qk_block_count(const qk_problem *problem, const qk_plan *plan, int64_t m) {
    return qk_tile_count(problem, &plan->tiling, m) * plan->split;
}

static bool fills_an_sm(const qk_tiling *tiling) { return tiling->tokens * qk_tiling_strips(tiling) >= 1024; }

/* An SM holds just one such block, so nothing else would hide its start. Each expert would need its own table. */
bool qk_tiling_is_persistent(const qk_problem *problem, const qk_tiling *tiling) {
    if (!qk_uses_wgmma(tiling) || !fills_an_sm(tiling)) return false;
    if (!problem->experts) return true;
    const qk_packing packing = qk_packing_of(problem);
    return !qk_table_bytes(problem, &packing);
}

/* Each of two warpgroups' outputs must fit in half a stage of x. Without a gate, stores are whole sectors, and couriers
 * gain nothing. */
bool qk_tiling_has_couriers(const qk_problem *problem, const qk_tiling *tiling) {
    return problem->gate && qk_type_bits(problem->output) == 16 && !qk_has_8_bit_x(problem) && tiling->strips == 1 &&
           tiling->tokens % 32 == 0 && qk_tiling_borrows_registers(tiling) && qk_tiling_is_persistent(problem, tiling);
}

/* The two are then in different stages, so a ring of only two would have none to fill. */
bool qk_tiling_takes_turns(const qk_problem *problem, const qk_target *target, const qk_tiling *tiling) {
    const qk_packing packing = qk_packing_of(problem);
    const qk_plan three_stages = {*tiling, 1, 3, 1};
    return qk_uses_wgmma(tiling) && tiling->n_warps == 8 && tiling->tokens >= QK_LEAST_TURN_TOKENS &&
           !qk_has_8_bit_x(problem) && qk_shared_bytes(problem, &packing, &three_stages) <= target->shared_bytes;
}

/* Below 64 tokens decoding takes longer than the products. ptxas serialises integer wgmmas of several heights. */
int qk_lowest_height(const qk_problem *problem, const qk_tiling *tiling) {
    const bool varies = problem->experts && qk_uses_wgmma(tiling) && !tiling->scale_on_sums && tiling->tokens > 64;
    return varies && !qk_has_8_bit_x(problem) ? 64 : tiling->tokens;
}

/* Larger clusters would leave some SMs without a block. A batch-invariant op must cut every tile's K alike. */
static bool may_split_last_wave(const qk_problem *problem, const qk_plan *plan) {
    return plan->split == 2 && !problem->experts && !(problem->flags & QK_OP_BATCH_INVARIANT) &&
           qk_tiling_is_persistent(problem, &plan->tiling);
}

/* A cluster's last teams share a tile, and its others have one each. Where fewer clusters would do, all SMs still get a
 * block: some then end early, and the next launch starts there. */
static int64_t blocks_abreast(const qk_plan *plan, int sm_count, int64_t tiles) {
    const int64_t clusters = qk_ceil_div(tiles, (plan->teams - 1) * plan->split + 1);
    return qk_max(clusters, qk_min(sm_count, tiles) / plan->split) * plan->split;
}

int64_t qk_whole_places(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m) {
    const int64_t tiles = qk_tile_count(problem, &plan->tiling, m), wave = sm_count - sm_count % 2;
    if (plan->tiling.abreast) return qk_min(tiles, (plan->teams - 1) * blocks_abreast(plan, sm_count, tiles));
    if (plan->split == 1) return tiles;
    if (wave == 0 || tiles <= wave || !may_split_last_wave(problem, plan)) return 0;
    return 2 * (tiles % wave) <= wave ? tiles - tiles % wave : tiles;
}

bool qk_blocks_persist(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m) {
    return qk_tiling_is_persistent(problem, &plan->tiling) && qk_whole_places(problem, plan, sm_count, m) > 0;
}

int64_t qk_launched_blocks(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m) {
    if (plan->tiling.abreast) return blocks_abreast(plan, sm_count, qk_tile_count(problem, &plan->tiling, m));
    const int64_t blocks = qk_block_count(problem, plan, m);
    return qk_blocks_persist(problem, plan, sm_count, m) ? qk_min(blocks, sm_count - sm_count % plan->split) : blocks;
}

static bool halves_parts(const qk_tiling *tiling, int sm_count, int64_t whole, int64_t parts) {
    return whole > 0 && parts > 0 && 2 * parts <= sm_count && tiling->n_warps == 8;
}

bool qk_halves_last_wave(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m) {
    const int64_t whole = qk_whole_places(problem, plan, sm_count, m);
    const int64_t parts = (qk_tile_count(problem, &plan->tiling, m) - whole) * plan->split;
    return halves_parts(&plan->tiling, sm_count, whole, parts);
}

qk_divisor qk_divisor_of(int64_t value) {
    unsigned shift = 31;
    while (INT64_C(1) << (shift - 31) < value) shift++;
    return (qk_divisor){(unsigned)value, (unsigned)qk_ceil_div(INT64_C(1) << shift, value), shift};
}

/* A wave of blocks moves along K together, so it reads least from memory when a band's tokens have about as many bytes
 * as its channels: BAND_BYTES for each k. Long products reach the power limit, where those reads cost time. The tiles
 * of M that share a matrix are cut evenly into the nearest number of such bands. */
static int64_t band_tiles(const qk_problem *problem, const qk_tiling *tiling, int64_t m) {
    const int64_t sharing = qk_ceil_div(m, qk_max(problem->experts, 1) * tiling->tokens);
    const int64_t bytes = sharing * tiling->tokens * (int64_t)qk_type_bytes(problem->activation);
    return qk_ceil_div(sharing, qk_max((bytes + BAND_BYTES / 2) / BAND_BYTES, 1));
}

qk_grid_order qk_grid_order_of(const qk_problem *problem, const qk_plan *plan, int sm_count, int64_t m) {
    const qk_tiling *tiling = &plan->tiling;
    const int64_t rows = qk_block_rows(problem, tiling, m), columns = qk_block_columns(problem, tiling);
    const int64_t band = band_tiles(problem, tiling, m);
    const int64_t filled_bands = problem->experts ? qk_ceil_div(m, band * tiling->tokens) : rows;
    const int64_t last = qk_min(filled_bands, (problem->experts ? rows : rows - 1) / band);
    const int64_t whole = qk_whole_places(problem, plan, sm_count, m), parts = (rows * columns - whole) * plan->split;
    const bool halves = halves_parts(tiling, sm_count, whole, parts);
    return (qk_grid_order){.split = qk_divisor_of(plan->split),
                           .band_tiles = qk_divisor_of(band),
                           .last_band_tiles = qk_divisor_of(problem->experts ? 1 : rows - last * band),
                           .band_places = qk_divisor_of(band * columns),
                           .columns = qk_divisor_of(columns),
                           .last_band = (unsigned)last,
                           .places = (unsigned)(whole + (parts << halves)),
                           .whole_places = (unsigned)whole & INT32_MAX,
                           .halves = halves,
                           .tile_tokens = qk_uses_wgmma(tiling) ? (int)qk_ceil_div(m, rows) : tiling->tokens};
}

int qk_box_tokens(const qk_problem *problem, const qk_tiling *tiling, int64_t m) {
    if (!problem->experts) return (int)qk_ceil_div(m, qk_block_rows(problem, tiling, m));
    return (int)qk_min(tiling->tokens & -tiling->tokens, tiling->tokens < 128 ? 16 : 64);
}

static int64_t partial_sums_bytes(const qk_problem *problem, int split, int64_t m) {
    return qk_min(m, MAX_WORKSPACE_BYTES) * qk_round_up(problem->n, QK_TILE_N) * split * (int64_t)sizeof(float);
}

/* A row of x, after 16 bytes of zeros. */
int64_t qk_gather_shared_bytes(const qk_problem *problem) {
    return 16 + problem->k * (int64_t)qk_type_bytes(problem->activation);
}

size_t qk_gathered_bytes(const qk_problem *problem, int64_t m) {
    if (!(problem->flags & QK_OP_ACT_ORDER)) return 0;
    const qk_packing packing = qk_packing_of(problem);
    return (size_t)(qk_min(m, QK_MAX_EXTENT) * packing.k * packing.x_bytes);
}

size_t qk_partial_sums_limit(const qk_problem *problem, int64_t max_m) {
    if (problem->backend != QK_BACKEND_MMA || problem->experts) return 0;
    if (problem->flags & QK_OP_BATCH_INVARIANT || qk_packing_of(problem).k_tiles == 1) return 0;
    return (size_t)qk_min(partial_sums_bytes(problem, QK_MAX_SPLIT, max_m), MAX_WORKSPACE_BYTES);
}

size_t qk_workspace_limit(const qk_problem *problem, int64_t max_m) {
    return max_m < 1 ? 0 : qk_gathered_bytes(problem, max_m) + qk_partial_sums_limit(problem, max_m);
}

size_t qk_plan_workspace(const qk_problem *problem, const qk_plan *plan, int64_t m) {
    const bool split = !qk_uses_wgmma(&plan->tiling) && plan->split > 1;
    return qk_gathered_bytes(problem, m) + (split ? (size_t)partial_sums_bytes(problem, plan->split, m) : 0);
}

static bool is_power_of_two_up_to(int value, int most) { return value >= 1 && value <= most && !(value & (value - 1)); }

static const char *tiling_fault(const qk_problem *problem, const qk_tiling *tiling) {
    if (problem->backend == (qk_uses_wgmma(tiling) ? QK_BACKEND_MMA : QK_BACKEND_WGMMA))
        return "the op has the other backend";
    if (tiling->tokens < 8 || tiling->tokens > 256 || tiling->tokens % 8) return "tokens must be 8, 16, ... or 256";
    if (tiling->strips != 1 && tiling->strips != 2) return "strips must be 1 or 2";
    if (thread_sums(tiling) > 128) return "a thread has room for 128 sums";
    if (tiling->scale_on_sums ? !qk_may_scale_sums(problem) : qk_must_scale_sums(problem))
        return "the format's scales cannot be applied that way";
    if (tiling->abreast && (!qk_tiling_has_teams(tiling) || qk_tiling_parts_in_ring(tiling)))
        return "only low tiles of 4 warps can stand abreast";
    if (tiling->abreast && (problem->experts || problem->flags & QK_OP_BATCH_INVARIANT))
        return "experts and batch-invariant ops have no teams abreast";
    if (qk_uses_wgmma(tiling)) {
        if (tiling->n_warps != 4 && tiling->n_warps != 8) return "n_warps must be 4 or 8";
        if (tiling->n_warps == 4 && fills_an_sm(tiling)) return "so large a tile needs 8 warps";
        return tiling->k_warps == 1 ? NULL : "the wgmma loop shares K among a plan's teams";
    }
    if (!is_power_of_two_up_to(tiling->n_warps, 16) || !is_power_of_two_up_to(tiling->k_warps, QK_MAX_PARTS) ||
        tiling->n_warps * tiling->k_warps > 16)
        return "n_warps and k_warps must be powers of two, with at most 16 warps in all";
    return NULL;
}

const char *qk_plan_fault(const qk_problem *problem, const qk_target *target, const qk_plan *plan, int64_t m) {
    const qk_tiling *tiling = &plan->tiling;
    const char *fault = tiling_fault(problem, tiling);
    if (fault) return fault;
    const qk_packing packing = qk_packing_of(problem);
    const int most_teams = qk_tiling_most_teams(problem, &packing, target, tiling);
    if (plan->teams < 1 || plan->teams > most_teams)
        return tiling->abreast ? "the tiling has no room for that many abreast"
                               : "the tiling has no room for that many k_warps";
    if (plan->split < 1 || plan->split > QK_MAX_SPLIT || qk_k_parts(plan) > qk_k_steps(problem, &packing, tiling))
        return "split must be from 1 to 8, with a step of K for each part";
    if (plan->stages < 2 || plan->stages > QK_MAX_STAGES) return "stages must be from 2 to 16";
    if (!qk_uses_wgmma(tiling) && plan->stages != tiling->stages) return "stages must be the tiling's";
    if (qk_shared_bytes(problem, &packing, plan) > target->shared_bytes)
        return "the target has too little shared memory";
    if (qk_uses_wgmma(tiling) && qk_tiling_parts_in_ring(tiling) &&
        cluster_parts_bytes(plan) > (int64_t)plan->stages * qk_stage_bytes(problem, &packing, tiling))
        return "the ring is too small to hold the cluster's sums";
    const bool has_no_top = qk_bucket_of(problem, m) == qk_bucket_count(problem) - 1;
    const int64_t most_m = has_no_top ? QK_MAX_EXTENT : m;
    if (qk_plan_workspace(problem, plan, most_m) > qk_workspace_limit(problem, most_m))
        return "the workspace would be too large";
    return NULL;
}

qk_status qk_check_plan(const qk_problem *problem, const qk_target *target, const qk_plan *plan, int64_t m) {
    const char *fault = qk_plan_fault(problem, target, plan, m);
    if (!fault) return QK_OK;
    char text[QK_PLAN_TEXT_BYTES];
    qk_plan_to_text(plan, text);
    return QK_FAIL(QK_ERR_UNSUPPORTED, "the plan \"%s\" cannot run %" PRId64 " tokens on %s: %s", text, m, target->name,
                   fault);
}
