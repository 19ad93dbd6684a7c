// Single elements of global arrays whose type may be known only at run time.
#pragma once

#include "ptx/memory.cuh"
#include "values.cuh"

DEVICE float load_element(Type type, const char *array, i64 index) {
    if (type == Type::f32) return global_load<float>(array + index * 4);
    const u16 bits = global_load<u16>(array + index * 2);
    return type == Type::f16 ? to_float<Type::f16>(bits) : to_float<Type::bf16>(bits);
}

DEVICE void store_element(Type type, char *array, i64 index, float value) {
    if (type == Type::f32) global_store(array + index * 4, value);
    else if (type == Type::f16) global_store(array + index * 2, (u16)pair_from_floats<Type::f16>(value, 0));
    else global_store(array + index * 2, (u16)pair_from_floats<Type::bf16>(value, 0));
}
