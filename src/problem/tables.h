#ifndef QK_PROBLEM_TABLES_H
#define QK_PROBLEM_TABLES_H

#include "qkiln.h"

/* The 16 values of QK_NF4 or QK_IQ4_NL; NULL for any other type. */
const float *qk_builtin_table(qk_type type);

#endif
