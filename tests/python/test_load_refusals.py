"""What qkiln.load refuses."""

import json

import pytest
import torch
from checkpoints import WHOLE_FP8, change_config, change_tensors, save_both
from tiny_models import tiny

import qkiln

STACK = "model.layers.0.mlp.experts.down_proj"


def test_load_refuses_what_would_not_be_the_model(tmp_path):
    quantised, dense = save_both(tiny("llama"), "gptq", tmp_path)
    with pytest.raises(qkiln.Error, match="quantis"):
        qkiln.load(dense)
    with pytest.raises(TypeError, match=r"dtype is torch\.float32"):
        qkiln.load(quantised, dtype=torch.float32)
    with pytest.raises(TypeError, match="no keyword device_map; it has device, "):
        qkiln.load(quantised, device_map="auto")
    with pytest.raises(ValueError, match="max_tokens is 0"):
        qkiln.load(quantised, max_tokens=0)
    change_tensors(quantised, {"model.norm.weight": None})
    with pytest.raises(qkiln.UnsupportedError, match=r"lacks 1 of the model's tensors: model\.norm\.weight"):
        qkiln.load(quantised)
    (quantised / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"no \.safetensors"):
        qkiln.load(quantised)


@pytest.mark.parametrize(
    ("kind", "exceptions", "stacks"),
    [("llama", {}, None), ("mixtral", {"self_attn": None}, WHOLE_FP8)],
    ids=["layers", "stacks"],
)
def test_load_refuses_quantised_blocks_past_the_configs_last(tmp_path, kind, exceptions, stacks):
    quantised, _ = save_both(tiny(kind, num_hidden_layers=2), "fp8", tmp_path, exceptions, stacks)
    change_config(quantised, num_hidden_layers=1)
    with pytest.raises(qkiln.UnsupportedError, match=r"in model\.layers\.1, but the config gives model\.layers only 1"):
        qkiln.load(quantised)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({STACK: torch.zeros(3, 64, 96, dtype=torch.int32)}, "cannot decode its torch.int32: it is not FP8"),
        ({STACK: torch.zeros(3, 64, 48, dtype=torch.int8)}, "makes each expert 64 by 96"),
        ({f"{STACK}_zero_point": torch.ones(3)}, "comes with .*_zero_point"),
        ({f"{STACK}_weight_scale": torch.ones(3, 5, 1)}, "no blocks of"),
        ({"model.embed_tokens.weight": torch.zeros(96, 64, dtype=torch.int16)}, "needs model.embed_tokens.weight"),
        (
            {"model.embed_tokens.weight": None, "model.embed_tokens.qweight": torch.zeros(8, 96, dtype=torch.int32)},
            "lacks 1 .*embed_tokens.qweight is skipped",
        ),
    ],
    ids=["words", "half the width", "zeros", "scales", "int16", "another format"],
)
def test_load_refuses_codes_that_it_cannot_decode(tmp_path, changes, why):
    quantised, _ = save_both(tiny("mixtral"), "fp8", tmp_path, stacks=WHOLE_FP8)
    change_tensors(quantised, changes)
    with pytest.raises(qkiln.UnsupportedError, match=why):
        qkiln.load(quantised)


@pytest.mark.parametrize(
    ("kind", "method", "stacks", "bias"),
    [
        ("llama", "gptq", None, "model.layers.0.self_attn.v_proj.bias"),
        ("gpt2", "fp8", None, "transformer.h.0.mlp.c_fc.bias"),
        ("gpt_oss", "mxfp4", None, f"{STACK}_bias"),
        ("gpt_oss", "mxfp4", None, "model.layers.0.mlp.experts.gate_up_proj_bias"),
        ("gpt_oss", "fp8", WHOLE_FP8, f"{STACK}_bias"),
    ],
    ids=["linear", "Conv1D", "down", "gate_up", "scaled stack"],
)
def test_load_refuses_a_missing_bias(tmp_path, kind, method, stacks, bias):
    quantised, _ = save_both(tiny(kind), method, tmp_path, stacks=stacks)
    change_tensors(quantised, {bias: None})
    with pytest.raises(qkiln.UnsupportedError, match=f"lacks 1 of the model's tensors: {bias}"):
        qkiln.load(quantised)


@pytest.mark.filterwarnings("ignore:expanding")
@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("model.norm.weight", [1], torch.float16),
        ("model.embed_tokens.weight", [80, 64], torch.float16),
        ("model.embed_tokens.weight", [80, 64], torch.float8_e4m3fn),
        (f"{STACK}_bias", [4, 64], torch.float16),
    ],
    ids=["norm", "embedding", "expanded", "bias of a stack"],
)
def test_load_refuses_a_tensor_of_the_wrong_shape(tmp_path, name, shape, dtype):
    quantised, _ = save_both(tiny("gpt_oss"), "gptq", tmp_path, stacks=WHOLE_FP8)
    change_tensors(quantised, {name: torch.ones(shape).to(dtype)})
    with pytest.raises(qkiln.UnsupportedError, match=rf"{name} is \[{shape[0]}.*\], but the config makes it"):
        qkiln.load(quantised)


@pytest.mark.parametrize("exceptions", [{}, {"experts": None}], ids=["quantised", "dense"])
def test_load_refuses_experts_of_another_width(tmp_path, exceptions):
    quantised, _ = save_both(tiny("mixtral"), "fp8", tmp_path, exceptions)
    # The width is then transformers' default, which the C library cannot know.
    config = json.loads((quantised / "config.json").read_text())
    del config["intermediate_size"]
    (quantised / "config.json").write_text(json.dumps(config))
    with pytest.raises(qkiln.UnsupportedError, match=r"experts.* but the config makes"):
        qkiln.load(quantised)
