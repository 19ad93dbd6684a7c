#include "model/families.h"

#include "base/error.h"

#include <stdio.h>

#define ATTENTION .o = "self_attn.o_proj"
#define GATED .gate = "gate_proj", .up = "up_proj", .down = "down_proj"
#define LLAMA ATTENTION, GATED, .mlp = "mlp"

static const struct {
    const char *types; /* between spaces */
    qk_family family;
} families[] = {
    {" llama mistral ministral ministral3 qwen2 qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text qwen2_5_omni_text "
     "exaone4 hunyuan_v1_dense bitnet granite olmo2 stablelm ",
     {LLAMA}},
    {" cohere cohere2 smollm3 ", {LLAMA, .ties_by_default = true}},
    {" qwen3 qwen3_vl_text ", {LLAMA, .needs_head_dim = true}},
    {" gemma gemma2 gemma3_text gemma4_text ", {LLAMA, .needs_head_dim = true, .ties_by_default = true}},
    {" phi3 ", {ATTENTION, .qkv = "self_attn.qkv_proj", .mlp = "mlp", .gate_up = "gate_up_proj", .down = "down_proj"}},
    {" phi ", {.o = "self_attn.dense", .mlp = "mlp", .up = "fc1", .down = "fc2"}},
    {" qwen ",
     {.blocks = "transformer.h",
      .qkv = "attn.c_attn",
      .o = "attn.c_proj",
      .mlp = "mlp",
      .gate = "w2",
      .up = "w1",
      .down = "c_proj",
      .halves_width = true}},
    {" mixtral minimax_m2 ",
     {ATTENTION, .mlp = "block_sparse_moe", .gate = "w1", .up = "w3", .down = "w2", .router = "gate",
      .router_is_linear = true}},
    {" qwen2_moe qwen3_moe ", {LLAMA, .router = "gate", .router_is_linear = true, .shared_expert = "shared_expert"}},
    {" deepseek_v2 deepseek_v3 kimi_k2 glm4_moe ", {LLAMA, .router = "gate", .shared_expert = "shared_experts"}},
    {" laguna ", {LLAMA, .attention_gate = "self_attn.g_proj", .router = "gate", .shared_expert = "shared_expert"}},
    {" llama4_text ",
     {ATTENTION, GATED, .mlp = "feed_forward", .router = "router", .router_is_linear = true,
      .shared_expert = "shared_expert", .always_shares_an_expert = true, .needs_head_dim = true}},
    {" gpt_oss ",
     {ATTENTION, .mlp = "mlp", .gate_up = "gate_up_proj", .down = "down_proj", .router = "router",
      .needs_head_dim = true}},
};

static bool lists(const char *types, const char *type) {
    char word[64];
    return !strchr(type, ' ') && snprintf(word, sizeof word, " %s ", type) < (int)sizeof word && strstr(types, word);
}

bool qk_find_family(const char *model_type, qk_family *family) {
    for (size_t i = 0; i < QK_COUNT_OF(families); i++) {
        if (!lists(families[i].types, model_type)) continue;
        *family = families[i].family;
        return true;
    }
    return false;
}

bool qk_find_prefixes(const char *outer_type, const char **body, const char **head) {
    static const struct {
        const char *types, *body, *head;
    } wrappers[] = {
        {" llava mistral3 llama4 gemma3 aya_vision kimi_k25 kimi_vl ", "language_model.model.", "language_model."},
        {" gemma4 exaone4_5 qwen3_vl cohere2_vision ", "model.language_model.", ""},
        {" qwen2_vl qwen2_5_vl ", "model.", ""},
        {" qwen2_5_omni ", "thinker.model.", "thinker."}};
    for (size_t i = 0; i < QK_COUNT_OF(wrappers); i++) {
        if (!lists(wrappers[i].types, outer_type)) continue;
        *body = wrappers[i].body;
        *head = wrappers[i].head;
        return true;
    }
    return false;
}
