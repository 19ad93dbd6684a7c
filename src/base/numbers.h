/* Element types on the host. */
#ifndef QK_BASE_NUMBERS_H
#define QK_BASE_NUMBERS_H

#include "qkiln.h"

#include <stdbool.h>

/* "f16", "uint4" and so on; NULL for an unknown type and for QK_TYPE_DEFAULT. */
const char *qk_type_name(qk_type type);
bool qk_type_from_name(const char *name, qk_type *type);
/* 0 for an unknown type and for QK_TYPE_NONE. */
int qk_type_bits(qk_type type);
/* Of an element that is stored on its own. */
static inline size_t qk_type_bytes(qk_type type) { return ((size_t)qk_type_bits(type) + 7) / 8; }

/* The integers that can have zeros, which leaves out QK_INT1 and QK_TERNARY. */
static inline bool qk_type_is_unsigned(qk_type type) { return type >= QK_UINT1 && type <= QK_UINT8; }
static inline bool qk_type_is_signed(qk_type type) { return type >= QK_INT2 && type <= QK_INT8; }
static inline bool qk_type_is_integer(qk_type type) { return qk_type_is_unsigned(type) || qk_type_is_signed(type); }
static inline bool qk_type_is_small_float(qk_type type) { return type >= QK_E4M3 && type <= QK_E2M1; }
static inline bool qk_type_is_wide_float(qk_type type) { return type >= QK_F16 && type <= QK_F32; }
static inline bool qk_type_is_table(qk_type type) { return type >= QK_LUT1 && type <= QK_IQ4_NL; }
/* A table that the caller gives. */
static inline bool qk_type_is_lut(qk_type type) { return type >= QK_LUT1 && type <= QK_LUT8; }

/* Elements of a QK_F16, QK_BF16 or QK_F32 array, which need not be aligned. A store rounds once, to nearest even. */
double qk_load_float(qk_type type, const void *array, size_t index);
void qk_store_float(qk_type type, void *array, size_t index, double value);

#endif
