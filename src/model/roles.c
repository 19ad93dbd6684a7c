#include "model/roles.h"

#include "base/error.h"

#include <stdlib.h>

/* Layers that share an input stand in one row. The first row that has a leaf counts. */
static const struct {
    const char *model_type; /* or NULL for any */
    const char *leaves[QK_MAX_SIBLINGS];
    qk_role roles[QK_MAX_SIBLINGS];
} rows[] = {
    {"qwen", {"w2", "w1"}, {QK_ROLE_GATE, QK_ROLE_UP}},
    {"qwen", {"c_attn"}, {QK_ROLE_QKV}},
    {"gpt_oss", {"gate_up_proj"}, {QK_ROLE_GATE_UP_INTERLEAVED}},
    {NULL, {"q_proj", "k_proj", "v_proj"}, {QK_ROLE_Q, QK_ROLE_K, QK_ROLE_V}},
    {NULL, {"gate_proj", "up_proj"}, {QK_ROLE_GATE, QK_ROLE_UP}},
    {NULL, {"down_proj"}, {QK_ROLE_DOWN}},
    {NULL, {"o_proj"}, {QK_ROLE_O}},
    {NULL, {"qkv_proj"}, {QK_ROLE_QKV}},
    {NULL, {"gate_up_proj"}, {QK_ROLE_GATE_UP}},
    {NULL, {"w1", "w3"}, {QK_ROLE_GATE, QK_ROLE_UP}},
    {NULL, {"w2"}, {QK_ROLE_DOWN}},
    {NULL, {"q_a_proj", "kv_a_proj_with_mqa"}, {QK_ROLE_Q_LATENT, QK_ROLE_KV_LATENT}},
    {NULL, {"q_b_proj"}, {QK_ROLE_Q}},
    {NULL, {"kv_b_proj"}, {QK_ROLE_Q}},
    {NULL, {"self_attn.dense"}, {QK_ROLE_O}},
    {NULL, {"attn.c_proj"}, {QK_ROLE_O}},
    {NULL, {"mlp.c_proj"}, {QK_ROLE_DOWN}},
    {"phi", {"fc1"}, {QK_ROLE_UP}},
    {"phi", {"fc2"}, {QK_ROLE_DOWN}},
    {NULL, {"mlp1"}, {QK_ROLE_GATE_UP_INTERLEAVED}},
    {NULL, {"mlp2"}, {QK_ROLE_DOWN}},
    {NULL, {"gate"}, {QK_ROLE_ROUTER}},
    {NULL, {"router"}, {QK_ROLE_ROUTER}},
    {NULL, {"shared_expert_gate"}, {QK_ROLE_ROUTER}},
    {NULL, {"lm_head"}, {QK_ROLE_HEAD}},

    /* GGUF's */
    {NULL, {"attn_q", "attn_k", "attn_v"}, {QK_ROLE_Q, QK_ROLE_K, QK_ROLE_V}},
    {NULL, {"attn_qkv"}, {QK_ROLE_QKV}},
    {NULL, {"attn_output"}, {QK_ROLE_O}},
    {NULL, {"attn_q_a", "attn_kv_a_mqa"}, {QK_ROLE_Q_LATENT, QK_ROLE_KV_LATENT}},
    {NULL, {"attn_q_b"}, {QK_ROLE_Q}},
    {NULL, {"attn_kv_b"}, {QK_ROLE_Q}},
    {NULL, {"ffn_gate", "ffn_up"}, {QK_ROLE_GATE, QK_ROLE_UP}},
    {NULL, {"ffn_gate_exps", "ffn_up_exps"}, {QK_ROLE_GATE, QK_ROLE_UP}},
    {NULL, {"ffn_gate_shexp", "ffn_up_shexp"}, {QK_ROLE_GATE, QK_ROLE_UP}},
    {NULL, {"ffn_down"}, {QK_ROLE_DOWN}},
    {NULL, {"ffn_down_exps"}, {QK_ROLE_DOWN}},
    {NULL, {"ffn_down_shexp"}, {QK_ROLE_DOWN}},
    {NULL, {"ffn_gate_inp"}, {QK_ROLE_ROUTER}},
    {"gguf", {"output"}, {QK_ROLE_HEAD}},
    {"gguf", {"token_embd"}, {QK_ROLE_HEAD}},
};

/* The number that follows the marker, or -1. */
static int64_t number_after(const char *name, const char *marker) {
    const char *found = strstr(name, marker);
    if (!found) return -1;
    found += strlen(marker);
    const size_t digits = strspn(found, "0123456789");
    return digits && digits < 10 && (!found[digits] || found[digits] == '.') ? strtol(found, NULL, 10) : -1;
}

/* Their layers have the language model's names, but not its heads. */
static bool in_another_tower(const char *name) {
    static const char *const towers[] = {"vision", "visual", "audio", "talker", "projector"};
    for (size_t i = 0; i < QK_COUNT_OF(towers); i++)
        if (strstr(name, towers[i])) return true;
    return false;
}

static bool ends_with_leaf(const char *name, size_t end, const char *leaf) {
    const size_t length = strlen(leaf);
    return end >= length && memcmp(name + end - length, leaf, length) == 0 &&
           (end == length || name[end - length - 1] == '.');
}

qk_name_parts qk_parse_name(const char *model_type, const char *name) {
    qk_name_parts parts = {.block = number_after(name, "layers."), .expert = number_after(name, ".experts.")};
    size_t end = strlen(name);
    /* A layer of a stack has its number last. */
    const char *dot = strrchr(name, '.');
    if (dot && number_after(dot, ".") >= 0) end = (size_t)(dot - name);
    if (in_another_tower(name)) return parts;
    for (size_t i = 0; i < QK_COUNT_OF(rows); i++) {
        if (rows[i].model_type && strcmp(rows[i].model_type, model_type) != 0) continue;
        for (int j = 0; j < QK_MAX_SIBLINGS && rows[i].leaves[j]; j++) {
            if (!ends_with_leaf(name, end, rows[i].leaves[j])) continue;
            parts.role = rows[i].roles[j];
            parts.leaf_length = strlen(rows[i].leaves[j]);
            parts.leaf = end - parts.leaf_length;
            memcpy((void *)parts.siblings, (const void *)rows[i].leaves, sizeof parts.siblings);
            return parts;
        }
    }
    return parts;
}
