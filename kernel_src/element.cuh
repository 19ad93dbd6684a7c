// Single elements of global arrays whose type may be known only at run time.
#pragma once

#include "ptx/memory.cuh"
#include "values.cuh"

DEVICE float load_element(Type type, const char *array, i64 index) {
    if (type == Type::f32) return global_load<float>(array + index * 4);
    const u16 bits = global_load<u16>(array + index * 2);
    return type == Type::f16 ? to_float<Type::f16>(bits) : to_float<Type::bf16>(bits);
}

// One that is converted only where it is used, so that nothing waits for its load. Until that it is zero.
struct PendingElement {
    u32 bits = 0;

    DEVICE void load(Type type, const char *array, i64 index) {
        if (type == Type::f32) bits = global_load<u32>(array + index * 4);
        else bits = global_load<u16>(array + index * 2);
    }

    DEVICE float value(Type type) const {
        const float wide = float_from_bits(bits << (type == Type::bf16 ? 16 : 0)),
                    half = to_float<Type::f16>((u16)bits);
        return type == Type::f16 ? half : wide;
    }
};

DEVICE void store_element(Type type, char *array, i64 index, float value) {
    if (type == Type::f32) global_store(array + index * 4, value);
    else if (type == Type::f16) global_store(array + index * 2, (u16)pair_from_floats<Type::f16>(value, 0));
    else global_store(array + index * 2, (u16)pair_from_floats<Type::bf16>(value, 0));
}
