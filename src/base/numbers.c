#include "base/numbers.h"

#include "base/error.h"

#include <math.h>

static const struct {
    const char *name;
    qk_type type;
    int bits;
} types[] = {{"f16", QK_F16, 16},    {"bf16", QK_BF16, 16},      {"f32", QK_F32, 32},      {"int32", QK_INT32, 32},
             {"e8m0", QK_E8M0, 8},   {"uint1", QK_UINT1, 1},     {"uint2", QK_UINT2, 2},   {"uint3", QK_UINT3, 3},
             {"uint4", QK_UINT4, 4}, {"uint5", QK_UINT5, 5},     {"uint6", QK_UINT6, 6},   {"uint7", QK_UINT7, 7},
             {"uint8", QK_UINT8, 8}, {"int1", QK_INT1, 1},       {"int2", QK_INT2, 2},     {"int3", QK_INT3, 3},
             {"int4", QK_INT4, 4},   {"int5", QK_INT5, 5},       {"int6", QK_INT6, 6},     {"int7", QK_INT7, 7},
             {"int8", QK_INT8, 8},   {"ternary", QK_TERNARY, 2}, {"e4m3", QK_E4M3, 8},     {"e5m2", QK_E5M2, 8},
             {"e2m3", QK_E2M3, 6},   {"e3m2", QK_E3M2, 6},       {"e2m1", QK_E2M1, 4},     {"lut1", QK_LUT1, 1},
             {"lut2", QK_LUT2, 2},   {"lut3", QK_LUT3, 3},       {"lut4", QK_LUT4, 4},     {"lut8", QK_LUT8, 8},
             {"nf4", QK_NF4, 4},     {"iq4_nl", QK_IQ4_NL, 4},   {"none", QK_TYPE_NONE, 0}};

const char *qk_type_name(qk_type type) {
    for (size_t i = 0; i < QK_COUNT_OF(types); i++)
        if (types[i].type == type) return types[i].name;
    return NULL;
}

bool qk_type_from_name(const char *name, qk_type *type) {
    for (size_t i = 0; i < QK_COUNT_OF(types); i++) {
        if (strcmp(types[i].name, name) != 0) continue;
        *type = types[i].type;
        return true;
    }
    return false;
}

int qk_type_bits(qk_type type) {
    for (size_t i = 0; i < QK_COUNT_OF(types); i++)
        if (types[i].type == type) return types[i].bits;
    return 0;
}

/* The two 16-bit types differ only in where the exponent ends. */
static int mantissa_bits(qk_type type) { return type == QK_F16 ? 10 : 7; }

static double from_16_bits(unsigned bits, int mantissa) {
    const int top = (1 << (15 - mantissa)) - 1, bias = top / 2;
    const int exponent = (int)(bits >> mantissa) & top;
    const unsigned fraction = bits & ((1U << mantissa) - 1);
    double magnitude = fraction ? NAN : INFINITY;
    if (exponent == 0) magnitude = ldexp(fraction, 1 - bias - mantissa);
    else if (exponent < top) magnitude = ldexp(fraction | 1U << mantissa, exponent - bias - mantissa);
    return bits >> 15 ? -magnitude : magnitude;
}

static unsigned to_16_bits(double value, int mantissa) {
    const int top = (1 << (15 - mantissa)) - 1, bias = top / 2;
    const unsigned sign = signbit(value) ? 0x8000 : 0, infinity = (unsigned)top << mantissa;
    if (isnan(value)) return 0x7fff;
    if (value == 0) return sign;
    int exponent = ilogb(value);
    if (exponent > bias) return sign | infinity;
    if (exponent < 1 - bias) exponent = 1 - bias;
    /* The leading one, and any carry from rounding, add into the exponent field. */
    const unsigned significand = (unsigned)rint(ldexp(fabs(value), mantissa - exponent));
    return sign | (((unsigned)(exponent + bias - 1) << mantissa) + significand);
}

double qk_load_float(qk_type type, const void *array, size_t index) {
    if (type == QK_F32) {
        float value = 0;
        memcpy(&value, (const char *)array + index * sizeof value, sizeof value);
        return value;
    }
    uint16_t bits = 0;
    memcpy(&bits, (const char *)array + index * sizeof bits, sizeof bits);
    return from_16_bits(bits, mantissa_bits(type));
}

void qk_store_float(qk_type type, void *array, size_t index, double value) {
    if (type == QK_F32) {
        const float rounded = (float)value;
        memcpy((char *)array + index * sizeof rounded, &rounded, sizeof rounded);
        return;
    }
    const uint16_t bits = (uint16_t)to_16_bits(value, mantissa_bits(type));
    memcpy((char *)array + index * sizeof bits, &bits, sizeof bits);
}
