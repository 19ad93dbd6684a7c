/* The linear layers that a config implies. */
#ifndef QK_MODEL_ARCHITECTURE_H
#define QK_MODEL_ARCHITECTURE_H

#include "model/settings.h"

/* The config's word for its language model, or "". */
const char *qk_model_type(const qk_settings *settings);

typedef struct qk_heads {
    int64_t query, key_value, width; /* 0 where the config does not say */
    bool keys_are_values;
} qk_heads;

/* Of a block, or for -1 the usual ones. */
qk_heads qk_heads_of(const qk_settings *settings, int64_t block);
/* Routed experts in a block; 0 for none. */
int64_t qk_expert_count(const qk_settings *settings);
/* How many of them a token chooses; 0 where the config does not say. */
int64_t qk_top_k(const qk_settings *settings);
/* SiLU where the config names no activation, and none for one that we lack. */
qk_gate qk_gate_of(const qk_settings *settings);

/* N is 0 for a layer whose shape we cannot be sure of. */
typedef qk_status (*qk_layer_visitor)(void *user, const char *name, int64_t n, int64_t k);

/* Visits each layer of the language model that a quantiser could take. Refuses an architecture that we do not know. */
qk_status qk_each_implied_layer(qk_settings *settings, qk_layer_visitor visit, void *user);

#define QK_ASK_FOR_HEADERS "give a folder that has the weights, of which only the headers are read"

#endif
