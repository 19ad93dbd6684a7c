"""Has llm-compressor quantise SmolLM2-135M-Instruct to 4 bits, into the folder that is the argument."""

import sys

import torch
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS = {"num_bits": 4, "type": "int", "symmetric": False, "strategy": "group", "group_size": 64}

model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float16)
groups = {"all": {"targets": ["Linear"], "weights": WEIGHTS}}
oneshot(model=model, recipe=QuantizationModifier(ignore=["lm_head"], config_groups=groups))
model.save_pretrained(sys.argv[1], save_compressed=True)
AutoTokenizer.from_pretrained(NAME).save_pretrained(sys.argv[1])
