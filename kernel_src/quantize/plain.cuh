// The tensors of a QK_LAYOUT_PLAIN source, as far as earlier passes have written them.
#pragma once
#include "quantize/arguments.h"
#include "quantize/range.cuh"

DEVICE float load_number(Type type, const char *array, i64 index) {
    const int bytes = type_bytes(type);
    const char *from = array + index * bytes;
    if (bytes == 1) return number_value(type, global_load<u8>(from));
    return number_value(type, bytes == 2 ? global_load<u16>(from) : global_load<u32>(from));
}

// Returns what it stored.
DEVICE double store_number(Type type, char *array, i64 index, double value, Round how) {
    const u32 bits = number_bits(type, value, how);
    if (type_bytes(type) == 1) global_store(array + index, (u8)bits);
    else if (type_bytes(type) == 2) global_store(array + index * 2, (u16)bits);
    else global_store(array + index * 4, bits);
    return number_value(type, bits);
}

struct Plain {
    const qk_quantize_arguments &a;

    DEVICE Type weight_type() const { return (Type)a.weight_type; }
    DEVICE Type scale_type() const { return (Type)a.scale_type; }
    DEVICE bool is_k_quant() const { return is_integer(scale_type()); }

    DEVICE float dense(int row, int k) const { return load_number((Type)a.dense_type, a.dense, (i64)row * a.k + k); }
    DEVICE char *group_codes(int row, int group) const { return a.codes + (i64)row * a.k + group * a.group_size; }

    DEVICE int table_size() const { return 1 << type_bits(weight_type()); }
    DEVICE float table_entry(int code) const {
        return a.table ? load_number(Type::f32, a.table, code) : a.builtin_table[code];
    }

    // Of value(code), less the constant zero.
    DEVICE Range code_range() const {
        if (!is_table(weight_type()))
            return {(float)least_value(weight_type()) - a.constant_zero,
                    (float)largest_value(weight_type()) - a.constant_zero};
        Range range;
        for (int code = 0; code < table_size(); code++) range.add(table_entry(code));
        return range;
    }

    DEVICE float global_scale(int row) const {
        if (!a.parts) return 1;
        int part = 0;
        while (row >= a.part_ends[part]) part++;
        return load_number(Type::f32, a.global_scales, part);
    }

    // Of one row's weights in a group, over their global scale.
    DEVICE Range group_range(int row, int group) const {
        const Range range = Range::load(group_codes(row, group));
        const float global = global_scale(row);
        return {range.low / global, range.high / global};
    }

    DEVICE int groups_in_super() const { return QK_SUPER_SPAN / a.group_size; }
    DEVICE int supers_in_row() const { return (a.k + QK_SUPER_SPAN - 1) / QK_SUPER_SPAN; }

    // What multiplies the stored scale or offset with this index, unless they are lut8.
    DEVICE double unit(const char *supers, i64 index) const {
        if (!is_k_quant()) return 1;
        return load_number(Type::f16, supers,
                           index / a.groups * supers_in_row() + index % a.groups / groups_in_super());
    }

    DEVICE float table_scale(i64 index, int code) const {
        const float super = load_number(Type::f32, a.super_scales, index / QK_SUPER_SPAN);
        return load_number(Type::f32, a.scale_table, code) * super + a.scale_offset;
    }

    DEVICE double scale(i64 index) const {
        if (scale_type() == Type::none) return 1;
        if (scale_type() == Type::lut8) return table_scale(index, global_load<u8>(a.scales + index));
        return load_number(scale_type(), a.scales, index) * unit(a.super_scales, index);
    }

    DEVICE Type zero_type() const { return a.integer_zeros ? weight_type() : scale_type(); }
    DEVICE double zero(i64 index) const {
        return a.integer_zeros || a.float_zeros ? load_number(zero_type(), a.zeros, index) : (float)a.constant_zero;
    }

    DEVICE double offset(i64 index) const {
        return a.offsets ? load_number(scale_type(), a.zeros, index) * unit(a.super_zeros, index) : 0;
    }
};
