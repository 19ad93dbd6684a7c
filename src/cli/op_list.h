/* A list of ops, and the reader of the records that QKILN_RECORD_OPS makes. */
#ifndef QK_CLI_OP_LIST_H
#define QK_CLI_OP_LIST_H

#include "problem/problem.h"

/* No two are the same. Start from all zeros, and free `items` after a failure too. */
typedef struct qk_cli_ops {
    qk_problem *items;
    size_t count;
} qk_cli_ops;

qk_status qk_cli_add_op(qk_cli_ops *ops, const qk_op_desc *desc);
/* Adds the ops in the order of their lines. A failure names the file and the line. */
qk_status qk_cli_add_record(const char *path, qk_cli_ops *ops);

#endif
