// Rounds a dense matrix to any weight format, in the passes that qk_quantize_pass lists.
#pragma once
#include "quantize/scales.cuh"

// One lane's share of the range that an item needs.
DEVICE Range partial_range(const Plain &plain, i64 item, int lane) {
    const qk_quantize_arguments &a = plain.a;
    const int outer = (int)(item / a.groups), group = (int)(item % a.groups);
    Range range;
    if (a.pass == QK_PASS_RANGES) {
        const int first = group * a.group_size;
        for (int k = first + lane; k - first < a.group_size && k < a.k; k += a.team) range.add(plain.dense(outer, k));
    } else if (a.pass == QK_PASS_GLOBAL_SCALES) {
        for (int row = (item ? a.part_ends[item - 1] : 0) + lane; row < a.part_ends[item]; row += a.team)
            range.join(Range::load(plain.group_codes(row, 0)));
    } else {
        const int first = outer * a.group_channels;
        for (int row = first + lane; row - first < a.group_channels && row < a.n; row += a.team)
            range.join(plain.group_range(row, group));
    }
    return range;
}

// `item` may lie past the last, as the whole warp must come.
DEVICE void reduce(const Plain &plain, i64 item, int lane) {
    const qk_quantize_arguments &a = plain.a;
    Range range = item < a.items ? partial_range(plain, item, lane) : Range{};
    range.join_team(a.team);
    if (item >= a.items || lane > 0) return;
    if (a.pass == QK_PASS_RANGES) return range.store(plain.group_codes((int)(item / a.groups), (int)(item % a.groups)));
    const ScaleChooser chooser = {plain};
    if (a.pass == QK_PASS_GLOBAL_SCALES) chooser.store_global_scale((int)item, range);
    else chooser.store_scale_and_zero(item, range);
}

DEVICE void store_super_scale(const Plain &plain, i64 item) {
    const ScaleChooser chooser = {plain};
    if (plain.is_k_quant()) chooser.store_k_quant_supers(item);
    else chooser.store_table_super(item);
}

// A table need not be sorted. Comparing with a midpoint works for an infinite value too.
DEVICE u32 nearest_entry(const Plain &plain, double value) {
    int best = 0;
    double best_entry = plain.table_entry(0);
    for (int code = 1; code < plain.table_size(); code++) {
        const double entry = plain.table_entry(code);
        if ((value - (entry + best_entry) / 2) * (entry - best_entry) > 0) {
            best = code;
            best_entry = entry;
        }
    }
    return best;
}

// NaN counts as 0.
DEVICE void store_code(const Plain &plain, i64 item) {
    const qk_quantize_arguments &a = plain.a;
    const int row = (int)(item / a.k), k = (int)(item % a.k);
    const i64 index = (i64)(row / a.group_channels) * a.groups + k / a.group_size;
    const double weight = plain.dense(row, k), local = weight == weight ? weight / plain.global_scale(row) : 0;
    const double value = quotient(local + plain.offset(index), plain.scale(index)) + plain.zero(index);
    const Type type = plain.weight_type();
    global_store(a.codes + item,
                 (u8)(is_table(type) ? nearest_entry(plain, value) : number_bits(type, value, Round::nearest)));
}

KERNEL(qk_quantize_arguments, QK_THREADS, 1) {
    const Plain plain = {arguments};
    const int teams = QK_THREADS / arguments.team;
    for (i64 first = (i64)block_index() * teams; first < arguments.items; first += (i64)block_count() * teams) {
        const i64 item = first + thread_index() / arguments.team;
        if (arguments.pass == QK_PASS_CODES) {
            if (item < arguments.items) store_code(plain, item);
        } else if (arguments.pass == QK_PASS_SUPER_SCALES) {
            if (item < arguments.items) store_super_scale(plain, item);
        } else {
            reduce(plain, item, thread_index() % arguments.team);
        }
    }
}
