#include "problem/packed.h"

#include "base/integers.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PAIRS = QK_STRIP_N / 2, ROW_FACTORS_BYTES = 16, SECOND_LEVEL_HEAD_BYTES = 1040 };
/* So that every expert's tiles meet the lines of L2 as the first one's do. */
enum { EXPERT_ALIGNMENT = 128 };

/* Of an array with a stream of fields for each pair of channels. */
static int array_bytes(int bits, int fields) { return PAIRS * ((bits * fields + 15) / 16 * 2); }

/* The bits that a channel needs: for each group, and of supers for each 256 of K. */
typedef struct group_bits {
    int scale, zero, supers;
} group_bits;

static group_bits group_bits_of(const qk_problem *problem, const qk_packing *packing) {
    const bool float_zeros = qk_has_float_zeros(problem);
    group_bits bits = {.scale = qk_type_bits(packing->scale_type)};
    if (float_zeros) bits.zero = bits.scale;
    if (problem->zeros == QK_ZEROS_INT) bits.zero = qk_type_bits(problem->weight);
    if (qk_type_is_integer(packing->scale_type)) bits.supers = float_zeros ? 32 : 16;
    return bits;
}

/* Integer zeros are widened to what decodes fastest, but for single bits, which that would outweigh. */
static int group_bytes(const qk_problem *problem, const qk_packing *packing) {
    const int groups = (int)qk_max(packing->tile_groups, 1);
    group_bits bits = group_bits_of(problem, packing);
    if (problem->zeros == QK_ZEROS_INT) bits.zero = groups == 1 || bits.zero > 4 ? 8 : bits.zero == 1 ? 1 : 4;
    return array_bytes(bits.scale, 2 * groups) + array_bytes(bits.zero, 2 * groups) + array_bytes(bits.supers, 2);
}

static bool has_factors(const qk_problem *problem, const qk_packing *packing) {
    const qk_type scale = packing->scale_type;
    return problem->global_scales || !(scale == QK_F16 || scale == QK_E4M3 || qk_type_is_integer(scale));
}

/* Groups are fastest in the tiles, and stay there unless that would add 5% to a channel of a usual length. The layer's
 * own length is left out, so that layers share kernels. */
static bool outgrows_tiles(const qk_problem *problem, const qk_packing *packing) {
    const double k = 4096, codes = k * qk_type_bits(problem->weight);
    const group_bits bits = group_bits_of(problem, packing);
    const double groups = k / packing->group_size / (double)problem->group_channels;
    const double needed = codes + groups * (bits.scale + bits.zero) + k / 256 * bits.supers;
    const double in_tiles = codes + k / QK_TILE_K * 8 * packing->group_bytes / QK_STRIP_N +
                            (has_factors(problem, packing) ? 8.0 * ROW_FACTORS_BYTES / 2 : 0);
    return in_tiles > 1.049 * needed; /* the rest is for a code table */
}

static int64_t apart_bytes(const qk_problem *problem, const qk_packing *packing) {
    const group_bits bits = group_bits_of(problem, packing);
    const int64_t groups = qk_round_up(packing->groups, packing->tile_groups);
    const int64_t row_words = qk_ceil_div(groups * bits.scale, 32) + qk_ceil_div(groups * bits.zero, 32) +
                              qk_ceil_div(qk_ceil_div(packing->k_tiles, 2) * bits.supers, 32);
    return qk_round_up(qk_ceil_div(problem->n, problem->group_channels) * row_words * 4, 16);
}

/* A shard holds a few members of many groups. Padding each to a whole group may then be far longer than cutting them
 * into the shortest groups that a kernel has. Either length is the worst that any g_idx could need. */
static void lay_out_act_order(const qk_problem *problem, qk_packing *packing) {
    const int64_t shortest = 32 / packing->x_bytes, whole = problem->group_count * problem->group_size;
    const int64_t cut = (problem->k + qk_min(problem->group_count, problem->k) * (shortest - 1)) / shortest * shortest;
    const bool cutting = cut + cut / 4 < whole; /* short groups carry more scales */
    packing->k = (int)(cutting ? cut : whole);
    packing->group_size = (int)(cutting ? shortest : problem->group_size);
}

static void lay_out_regions(const qk_problem *problem, qk_packing *packing) {
    const int64_t strips = (int64_t)packing->n_tiles * QK_TILE_STRIPS;
    packing->factors_at = strips * packing->k_tiles * packing->strip_bytes;
    packing->rows_at = packing->factors_at + (has_factors(problem, packing) ? strips * PAIRS * ROW_FACTORS_BYTES : 0);
    packing->table_at = packing->rows_at + (packing->tile_groups ? 0 : strips * packing->group_bytes);
    if (packing->groups_apart) packing->table_at += apart_bytes(problem, packing);
    packing->second_level_at = packing->table_at + packing->table_entries * INT64_C(8);
    packing->order_at = packing->second_level_at;
    if (problem->scale_type == QK_LUT8)
        packing->order_at += SECOND_LEVEL_HEAD_BYTES + 4 * qk_ceil_div(problem->n * problem->group_count, 256);
    packing->bytes = packing->order_at;
    if (problem->flags & QK_OP_ACT_ORDER) packing->bytes += 4 * ((int64_t)packing->k + packing->groups);
    if (problem->experts) packing->expert_bytes = qk_round_up(packing->bytes, EXPERT_ALIGNMENT);
}

qk_packing qk_packing_of(const qk_problem *problem) {
    const bool whole_row = problem->group_size == QK_WHOLE_ROW;
    const int bits = qk_type_bits(problem->weight);
    qk_packing packing = {
        .code = problem->weight == QK_NF4 || problem->weight == QK_IQ4_NL ? QK_LUT4 : problem->weight,
        .scale_type = problem->scale_type == QK_TYPE_NONE ? QK_F32 : problem->scale_type,
        .x_bytes = qk_has_8_bit_x(problem) ? 1 : 2,
        .k = (int)problem->k,
        .group_size = (int)(whole_row ? problem->k : problem->group_size),
        .n_tiles = (int)qk_ceil_div(problem->n, QK_TILE_N),
    };
    if (problem->flags & QK_OP_ACT_ORDER) lay_out_act_order(problem, &packing);
    packing.groups = (int)qk_ceil_div(packing.k, packing.group_size);
    packing.k_tiles = (int)qk_ceil_div(packing.k, QK_TILE_K);
    packing.tile_groups = whole_row ? 0 : (int)qk_ceil_div(QK_TILE_K, packing.group_size);
    packing.group_bytes = group_bytes(problem, &packing);
    packing.groups_apart = !whole_row && outgrows_tiles(problem, &packing);
    packing.strip_bytes =
        QK_STRIP_N * QK_TILE_K * bits / 8 + (whole_row || packing.groups_apart ? 0 : packing.group_bytes);
    if (qk_type_is_table(packing.code)) packing.table_entries = 1 << (bits == 8 ? 8 : 2 * bits);
    lay_out_regions(problem, &packing);
    return packing;
}

qk_status qk_check_plain_order(const qk_problem *problem, const int32_t *g_idx) {
    const bool whole_row = problem->group_size == QK_WHOLE_ROW;
    if (problem->scale_type == QK_TYPE_NONE) return QK_OK; /* no order could change a weight */
    for (int64_t k = 0; k < problem->k; k++) {
        const int64_t group = whole_row ? 0 : k / problem->group_size;
        if (g_idx[k] == group) continue;
        return QK_FAIL(QK_ERR_SIZE, "g_idx[%" PRId64 "] is %d, but the op has that k in group %" PRId64 ": %s", k,
                       (int)g_idx[k], group,
                       whole_row ? "for more groups give it QK_OP_ACT_ORDER, a group_size and a group_count"
                                 : "for another order give it QK_OP_ACT_ORDER");
    }
    return QK_OK;
}

static qk_status count_members(const qk_problem *problem, const int32_t *g_idx, int64_t *counts) {
    for (int64_t k = 0; k < problem->k; k++) {
        if (g_idx[k] < 0 || g_idx[k] >= problem->group_count)
            return QK_FAIL(QK_ERR_SIZE, "g_idx[%" PRId64 "] is %d, but groups run from 0 to %" PRId64, k, (int)g_idx[k],
                           problem->group_count - 1);
        if (++counts[g_idx[k]] > problem->group_size)
            return QK_FAIL(QK_ERR_SIZE, "g_idx gives group %d more than group_size, %" PRId64 ", members",
                           (int)g_idx[k], problem->group_size);
    }
    return QK_OK;
}

qk_status qk_sort_groups(const qk_problem *problem, const int32_t *g_idx, int32_t *order) {
    const qk_packing packing = qk_packing_of(problem);
    int64_t *next = calloc((size_t)problem->group_count, sizeof *next); /* first each group's size */
    if (!next) return QK_FAIL_MEMORY();
    const qk_status status = count_members(problem, g_idx, next);
    if (status == QK_OK) {
        memset(order, 0xff, ((size_t)packing.k + (size_t)packing.groups) * sizeof *order);
        int64_t packed_group = 0;
        for (int32_t group = 0; group < problem->group_count; group++) {
            const int64_t end = packed_group + qk_ceil_div(next[group], packing.group_size);
            next[group] = packed_group * packing.group_size;
            while (packed_group < end) order[packing.k + packed_group++] = group;
        }
        for (int32_t k = 0; k < problem->k; k++) order[next[g_idx[k]]++] = k;
    }
    free(next);
    return status;
}
