/* Element types on the host. */
#ifndef QK_BASE_NUMBERS_H
#define QK_BASE_NUMBERS_H

#include "qkiln.h"

#include <stdbool.h>

/* "f16", "uint4" and so on; NULL for an unknown type and for QK_TYPE_DEFAULT. */
const char *qk_type_name(qk_type type);
bool qk_type_from_name(const char *name, qk_type *type);
/* 0 for an unknown type. */
int qk_type_bits(qk_type type);
static inline size_t qk_type_bytes(qk_type type) { return (size_t)qk_type_bits(type) / 8; }

/* Elements of a QK_F16, QK_BF16 or QK_F32 array, which need not be aligned. A store rounds once, to nearest even. */
double qk_load_float(qk_type type, const void *array, size_t index);
void qk_store_float(qk_type type, void *array, size_t index, double value);

#endif
