/* The architectures whose layers we know, by model_type. */
#ifndef QK_MODEL_FAMILIES_H
#define QK_MODEL_FAMILIES_H

#include <stdbool.h>

/* How a family names and shapes its layers. A NULL name is a layer that it lacks. */
typedef struct qk_family {
    const char *blocks;         /* NULL for the usual "model.layers" */
    const char *qkv, *o;        /* with `qkv`, the three are stored as one */
    const char *attention_gate; /* whose shape the config does not give */
    const char *mlp, *gate, *up, *gate_up, *down;
    const char *router, *shared_expert;
    bool router_is_linear; /* else it is a bare parameter, which no quantiser takes */
    bool halves_width, needs_head_dim, ties_by_default, always_shares_an_expert;
} qk_family;

/* False for a type that we do not know. */
bool qk_find_family(const char *model_type, qk_family *family);
/* What comes before "layers", and before "lm_head", for the outer model_type of a config with a text_config. */
bool qk_find_prefixes(const char *outer_type, const char **body, const char **head);

#endif
