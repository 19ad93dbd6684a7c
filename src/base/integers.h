#ifndef QK_BASE_INTEGERS_H
#define QK_BASE_INTEGERS_H

#include <stdint.h>

static inline int64_t qk_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t qk_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t qk_ceil_div(int64_t count, int64_t unit) { return count / unit + (count % unit != 0); }
static inline int64_t qk_round_up(int64_t count, int64_t unit) { return qk_ceil_div(count, unit) * unit; }

#endif
