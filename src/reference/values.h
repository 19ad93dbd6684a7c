/* What the bits of one code or scale stand for. */
#ifndef QK_REFERENCE_VALUES_H
#define QK_REFERENCE_VALUES_H

#include "qkiln.h"

/* Any type of code, scale or output. Bits above the type's width do not count. An index into a caller's table stands
 * for itself, and QK_TYPE_NONE for 1. */
double qk_value_of(qk_type type, uint32_t bits);
/* The same for an element of an array, which need not be aligned. Narrow elements take a byte each. */
double qk_load_value(qk_type type, const void *array, size_t index);

/* The bits of the finite value that is nearest to `value`. Wide floats round to even, and may overflow. */
uint32_t qk_nearest_bits(qk_type type, double value);
void qk_store_value(qk_type type, void *array, size_t index, double value);
static inline double qk_round_to(qk_type type, double value) { return qk_value_of(type, qk_nearest_bits(type, value)); }

#endif
