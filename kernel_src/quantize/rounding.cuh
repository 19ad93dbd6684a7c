// From a double to the bits of any type but a table's.
#pragma once
#include "values.cuh"

enum class Round { nearest, up };

DEVICE double lesser(double a, double b) { return b < a ? b : a; }
DEVICE double greater(double a, double b) { return b > a ? b : a; }
// A weight under a scale of 0 may take any code.
DEVICE double quotient(double a, double b) { return b == 0 ? 0 : a / b; }

// For magnitudes below 2^51.
DEVICE double whole_number(double value, Round how) {
    const double nearest = value + 0x1.8p52 - 0x1.8p52;
    return how == Round::up && nearest < value ? nearest + 1 : nearest;
}

DEVICE bool is_integer(Type type) { return is_unsigned(type) || is_signed(type); }

// The bits of the largest finite value.
DEVICE u32 largest_bits(Type type) {
    if (type == Type::f32) return 0x7f7fffff;
    if (type == Type::bf16) return 0x7f7f;
    if (type == Type::f16) return 0x7bff;
    if (type == Type::e8m0) return 254;
    if (type == Type::e4m3) return 0x7e;
    if (type == Type::e5m2) return 0x7b;
    if (type == Type::ternary) return 2;
    return (1U << (type_bits(type) - (is_signed(type) || is_small_float(type)))) - 1;
}

DEVICE double largest_value(Type type) { return number_value(type, largest_bits(type)); }

DEVICE double least_value(Type type) {
    if (is_unsigned(type) || type == Type::e8m0) return 0;
    return -largest_value(type) - is_signed(type);
}

DEVICE u32 float_bits(Type type, double value, Round how) {
    const bool wide_exponent = type == Type::f32 || type == Type::e8m0;
    const int mantissa = type == Type::f32 ? 23 : type == Type::e8m0 ? 0 : mantissa_bits(type);
    const int bias = wide_exponent ? 127 : exponent_bias(type);
    const double size = greater(value, -value);
    const int own_exponent = (int)(bits_of((float)size) >> 23 & 0xff) - 127;
    const int exponent = own_exponent > 1 - bias ? own_exponent : 1 - bias;
    // A carry out of the mantissa moves into the exponent, as it should.
    const double last_places = whole_number(value * power_of_two(mantissa) / power_of_two(exponent), how);
    const u32 bits = ((u32)(exponent + bias - 1) << mantissa) + (u32)greater(last_places, -last_places);
    return value < 0 ? 1U << (type_bits(type) - 1) | bits : bits;
}

// It saturates. int1 is always rounded to nearest.
DEVICE u32 number_bits(Type type, double value, Round how) {
    value = lesser(largest_value(type), greater(least_value(type), value));
    if (type == Type::int1) return value >= 0;
    if (type == Type::ternary) return (u32)(whole_number(value, how) + 1);
    if (is_integer(type)) return (u32)(int)whole_number(value, how) & ((1U << type_bits(type)) - 1);
    return float_bits(type, value, how);
}

DEVICE double rounded_to(Type type, double value, Round how) {
    return number_value(type, number_bits(type, value, how));
}
