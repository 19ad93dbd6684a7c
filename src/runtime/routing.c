#include "runtime/routing.h"

#include "base/numbers.h"
#include "runtime/args.h"

#include <inttypes.h>

qk_status qk_check_choices(int64_t tokens, int64_t top_k) {
    if (tokens < 0) return QK_FAIL(QK_ERR_SIZE, "tokens is %" PRId64 ", but cannot be negative", tokens);
    if (top_k < 1) return QK_FAIL(QK_ERR_SIZE, "top_k is %" PRId64 ", but must be at least 1", top_k);
    if (tokens <= QK_MAX_EXTENT / top_k) return QK_OK;
    return QK_FAIL(QK_ERR_OVERFLOW, "tokens %" PRId64 " times top_k %" PRId64 " is above the limit of 2^30", tokens,
                   top_k);
}

static qk_status check_weights(const qk_routing *routing) {
    const qk_type type = routing->weight_type;
    if (!qk_type_name(type)) return QK_FAIL(QK_ERR_ENUM, "weight_type is %d, which is no qk_type", (int)type);
    if (!qk_type_is_wide_float(type))
        return QK_FAIL(QK_ERR_UNSUPPORTED, "weight_type cannot be %s: use f16, bf16 or f32", qk_type_name(type));
    return qk_check_pointer("routing.weights", routing->weights, qk_type_bytes(type));
}

static qk_status check_map(const qk_routing *routing) {
    if (routing->map_size < 1 || routing->map_size > QK_MAX_EXTENT)
        return QK_FAIL(QK_ERR_SIZE, "map_size is %" PRId64 ", but an expert_map must have from 1 to 2^30 entries",
                       routing->map_size);
    return qk_check_pointer("expert_map", routing->expert_map, sizeof(int32_t));
}

qk_status qk_read_routing(const qk_op *op, const qk_routing *routing, qk_routing *settled) {
    QK_TRY(qk_require_experts(op));
    QK_REQUIRE(routing);
    *settled = qk_routing_for(0, 0, NULL, NULL);
    QK_TRY(qk_read_struct("qk_routing", routing, settled, offsetof(qk_routing, weight_type), sizeof *settled));
    QK_TRY(qk_check_choices(settled->tokens, settled->top_k));
    if (settled->flags & ~(uint64_t)(QK_ROUTING_INT64_IDS | QK_ROUTING_WEIGHTS_ON_INPUT))
        return QK_FAIL(QK_ERR_ENUM, "routing.flags is 0x%" PRIx64 ", which has bits that are no QK_ROUTING_* flag",
                       settled->flags);
    if (settled->tokens == 0) return QK_OK;
    if (settled->weights) QK_TRY(check_weights(settled));
    return settled->expert_map ? check_map(settled) : QK_OK;
}

qk_router_weights qk_router_weights_of(const qk_routing *routing, bool on_input) {
    const bool applies = on_input == ((routing->flags & QK_ROUTING_WEIGHTS_ON_INPUT) != 0);
    return (qk_router_weights){applies ? routing->weights : NULL, (int)routing->weight_type};
}
