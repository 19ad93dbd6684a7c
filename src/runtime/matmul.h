/* A matmul in two steps, so that a call of several launches can refuse before it makes the first. */
#ifndef QK_RUNTIME_MATMUL_H
#define QK_RUNTIME_MATMUL_H

#include "runtime/op.h"

typedef struct qk_product {
    qk_op *op;
    qk_args args;        /* checked, and with M at least 1 */
    qk_expert_rows rows; /* all 0 for an op without experts */
    qk_route route;
} qk_product;

/* Fills in the route, and loads its kernels. `plan` is NULL for the op's own choice; another compiles whatever the
 * policy is. */
qk_status qk_product_load(qk_product *product, const qk_plan *plan);
qk_status qk_product_launch(const qk_product *product, qk_stream stream);

/* Checks the arguments of a product whose rows are given by offsets. With M = 0 pointers may be anything. */
qk_status qk_product_read_grouped(qk_op *op, const qk_args *args, const int32_t *offsets, qk_product *product);

#endif
