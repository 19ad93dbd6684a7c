"""Tiny transformers models with random weights."""

import copy

import transformers

SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "head_dim": 32}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.1}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
MIXTURE = SIZES | {"num_local_experts": 3, "num_experts_per_tok": 2}
VISION = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
SETTINGS = {
    "llama": SIZES | {"attention_bias": True},
    "gpt2": {"vocab_size": 96, "n_embd": 64, "n_layer": 1, "n_head": 2, "bos_token_id": 1, "eos_token_id": 2},
    "llava": {"text_config": SIZES, "vision_config": VISION | {"image_size": 28, "patch_size": 14}},
    "mixtral": MIXTURE,
    "qwen3_moe": MIXTURE | {"moe_intermediate_size": 64},
    "gpt_oss": MIXTURE,
    "hrm_text": SIZES | {"H_cycles": 1, "L_cycles": 1},
    "llama4_text": MIXTURE | {"intermediate_size_mlp": 64, "num_experts_per_tok": 1},
}


def tiny(kind, **changes):
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(SETTINGS[kind]) | changes)
    auto = transformers.AutoModelForImageTextToText if kind == "llava" else transformers.AutoModelForCausalLM
    model = auto.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.1)
    return model
