/* Grouping by expert and the weighted sum, done plainly. A qk_routing points to HOST memory here. */
#ifndef QK_REFERENCE_ROUTING_H
#define QK_REFERENCE_ROUTING_H

#include "qkiln_experts.h"
#include "reference/product.h"

/* The expert of a choice, which counts through [tokens,top_k]; -1 if it is skipped. */
int64_t qk_reference_expert(const qk_routing *routing, int64_t experts, int64_t choice);
/* Its router's weight where that goes on this side of the experts, else 1. */
double qk_reference_weight(const qk_routing *routing, int64_t choice, bool on_input);

/* What qk_group_tokens writes, and each row's expert, or -1 from offsets[E] on. */
void qk_reference_grouping(const qk_routing *routing, int64_t experts, int32_t *offsets, int32_t *places,
                           int32_t *row_experts);

/* One output of qk_combine: start from all zeros, add each choice that is not skipped, and finish. */
qk_expected qk_reference_add_choice(qk_expected sum, double weight, double value);
qk_expected qk_reference_finish_sum(qk_expected sum, double scalar, double residual, qk_type output);

#endif
