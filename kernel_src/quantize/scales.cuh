// Chooses scales and zeros from ranges. Each level is rounded up, and the next is chosen given what was stored, so that
// no weight is clipped.
#pragma once
#include "quantize/plain.cuh"

struct ScaleChooser : Plain {
    const Range codes = code_range();

    DEVICE double code_span() const { return (double)codes.high - codes.low; }

    // A zero lies among the codes, so their span must take in 0.
    DEVICE double spanning_scale(Range range) const {
        range = range.with_zero();
        return ((double)range.high - range.low) / code_span();
    }

    DEVICE double wanted_scale(Range range, double offset) const {
        return a.integer_zeros || a.float_zeros ? spanning_scale(range) : range.scale_to_fit(codes, offset);
    }

    // It puts the least code on the least weight. K-quants have no negative offsets.
    DEVICE double wanted_offset(Range range) const {
        if (!a.offsets) return 0;
        const double offset = codes.low * ((double)range.high - range.low) / code_span() - range.low;
        return is_k_quant() ? greater(0, offset) : offset;
    }

    // The part's largest scale becomes 448 in e4m3 and else 1, or less if a weight would then overflow fp16.
    DEVICE void store_global_scale(int part, Range range) const {
        const bool has_zeros = a.integer_zeros || a.float_zeros || a.offsets;
        const double reach = has_zeros ? code_span() : greater(codes.high, -codes.low);
        double largest_scale = scale_type() == Type::e4m3 ? largest_value(Type::e4m3) : 1;
        while (scale_type() != Type::none && largest_scale * reach > largest_value(Type::f16)) largest_scale /= 2;
        const double global = (has_zeros ? spanning_scale(range) : range.scale_to_fit(codes)) / largest_scale;
        store_number(Type::f32, a.global_scales, part, global > 0 ? global : 1, Round::up);
    }

    DEVICE void store_k_quant_supers(i64 index) const {
        const int row = (int)(index / supers_in_row()), first = (int)(index % supers_in_row()) * groups_in_super();
        const int end = first + groups_in_super() < a.groups ? first + groups_in_super() : a.groups;
        const double steps = largest_value(scale_type());
        double offset = 0, scale = 0, offset_unit = 0;
        if (a.offsets) {
            for (int group = first; group < end; group++)
                offset = greater(offset, wanted_offset(group_range(row, group)));
            offset_unit = store_number(Type::f16, a.super_zeros, index, offset / steps, Round::up);
        }
        for (int group = first; group < end; group++) {
            const Range range = group_range(row, group);
            const double units = rounded_to(scale_type(), quotient(wanted_offset(range), offset_unit), Round::up);
            scale = greater(scale, wanted_scale(range, units * offset_unit));
        }
        store_number(Type::f16, a.super_scales, index, scale / steps, Round::up);
    }

    DEVICE void store_table_super(i64 index) const {
        Range scales, entries;
        for (int i = 0; i < QK_SUPER_SPAN; i++) {
            const i64 scale = index * QK_SUPER_SPAN + i;
            entries.add(load_number(Type::f32, a.scale_table, i));
            if (scale < (i64)a.n * a.groups)
                scales.add((float)wanted_scale(group_range((int)(scale / a.groups), (int)(scale % a.groups)), 0));
        }
        store_number(Type::f32, a.super_scales, index, scales.scale_to_fit(entries, -a.scale_offset), Round::up);
    }

    // The least that is large enough, bar fp32's roundings; else the largest.
    DEVICE double store_table_scale(i64 index, double wanted) const {
        wanted -= (wanted + magnitude(a.scale_offset)) * 0x1p-22;
        int best = 0;
        float best_scale = table_scale(index, 0);
        for (int code = 1; code < 256; code++) {
            const float scale = table_scale(index, code);
            if (best_scale < wanted ? scale > best_scale : scale >= wanted && scale < best_scale) {
                best = code;
                best_scale = scale;
            }
        }
        global_store(a.scales + index, (u8)best);
        return best_scale;
    }

    DEVICE double store_in_units(char *array, const char *supers, i64 index, double wanted) const {
        const double step = unit(supers, index);
        return step * store_number(scale_type(), array, index, quotient(wanted, step), Round::up);
    }

    DEVICE double store_scale(i64 index, double wanted) const {
        if (scale_type() == Type::none) return 1;
        if (scale_type() == Type::lut8) return store_table_scale(index, wanted);
        return store_in_units(a.scales, a.super_scales, index, wanted);
    }

    DEVICE void store_scale_and_zero(i64 index, Range range) const {
        const double offset = a.offsets ? store_in_units(a.zeros, a.super_zeros, index, wanted_offset(range)) : 0;
        const double scale = store_scale(index, wanted_scale(range, offset));
        if (a.integer_zeros || a.float_zeros)
            store_number(zero_type(), a.zeros, index, codes.low - quotient(range.with_zero().low, scale),
                         Round::nearest);
    }
};
