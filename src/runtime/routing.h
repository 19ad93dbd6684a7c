/* The launches around the products of an expert layer. Each is checked and loaded in one step, and made in another. */
#ifndef QK_RUNTIME_ROUTING_H
#define QK_RUNTIME_ROUTING_H

#include "kernel_src/experts/arguments.h"
#include "qkiln_experts.h"
#include "runtime/launch.h"

qk_status qk_check_choices(int64_t tokens, int64_t top_k);
/* Checks a caller's routing but for its ids, and copies it with the defaults filled in. */
qk_status qk_read_routing(const qk_op *op, const qk_routing *routing, qk_routing *settled);
static inline int64_t qk_choice_count(const qk_routing *routing) { return routing->tokens * routing->top_k; }
/* The router's weights if they go on that side of the experts, else none. */
qk_router_weights qk_router_weights_of(const qk_routing *routing, bool on_input);

typedef struct qk_grouping {
    const qk_op *op;
    qk_group_arguments arguments;
    bool overlap;
} qk_grouping;

/* Both structs are whole, and there is at least one token. x has a row for every `row_choices` choices. */
qk_status qk_grouping_load(const qk_op *op, qk_group_args args, const qk_routing *routing, int64_t row_choices,
                           qk_grouping *grouping);
qk_status qk_grouping_launch(const qk_grouping *grouping, qk_stream stream);

typedef struct qk_combination {
    const qk_op *op;
    qk_combine_arguments arguments;
    qk_grid grid;
} qk_combination;

/* Likewise. */
qk_status qk_combination_load(const qk_op *op, qk_combine_args args, const qk_routing *routing,
                              qk_combination *combination);
qk_status qk_combination_launch(const qk_combination *combination, qk_stream stream);

#endif
