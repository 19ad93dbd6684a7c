/* How to read one code, zero or scale from each checkpoint layout. */
#ifndef QK_REFERENCE_LAYOUTS_H
#define QK_REFERENCE_LAYOUTS_H

#include "problem/problem.h"

typedef struct qk_layout_reader {
    int (*code)(const qk_problem *problem, const void *codes, int64_t channel, int64_t k);
    int (*zero)(const qk_problem *problem, const void *zeros, int64_t channel, int64_t group);
    int64_t (*scale_index)(const qk_problem *problem, int64_t channel, int64_t group);
} qk_layout_reader;

qk_status qk_layout_reader_for(qk_layout layout, const qk_layout_reader **reader);

#endif
