"""qkiln.load and qkiln.quantize, on tiny models."""

import codecs
import copy
import functools
import json

import pytest
import torch
import transformers
from checkpoints import (
    WHOLE_FP8,
    change_config,
    change_tensors,
    fp8,
    fp8_stack,
    gptq,
    int8_stack,
    nvfp4_stack,
    save_both,
)
from safetensors.torch import load_file, save_file
from support import DEVICE, relative_error
from tiny_models import tiny

import qkiln
import qkiln.torch as qt

IDS = torch.tensor([[5, 17, 3, 60, 41, 8]], device=DEVICE)


def assert_as_close_as_fp16(model, dense):
    """`dense` has the same weights in fp32."""
    dense.to(DEVICE).requires_grad_(False).set_experts_implementation("eager")
    exact = dense(IDS).logits
    assert relative_error(model(IDS).logits, exact) <= 2 * relative_error(dense.half()(IDS).logits, exact)


@pytest.mark.parametrize(
    ("kind", "method", "count"),
    [
        *[("llama", "gptq", 8), ("llama", "fp8", 8), ("gpt2", "gptq", 4), ("llava", "fp8", 12)],
        *[("llama", "awq", 8), ("llama", "bitsandbytes", 8)],
        *[("mixtral", "gptq", 7), ("qwen3_moe", "fp8", 7), ("gpt_oss", "mxfp4", 2), ("llama4_text", "fp8", 10)],
    ],
)
def test_load(tmp_path, kind, method, count):
    original = tiny(kind)
    quantised, dense = save_both(original, method, tmp_path)
    model = qkiln.load(quantised, max_tokens=6, progress=False)
    assert type(model) is type(original)
    assert sum(isinstance(module, qt.QuantizedWeights) for module in model.modules()) == count
    assert_as_close_as_fp16(model, type(original).from_pretrained(dense, dtype=torch.float32))


def assert_loads(original, quantised, dense):
    model = qkiln.load(quantised, max_tokens=6, progress=False)
    assert_as_close_as_fp16(model, type(original).from_pretrained(dense, dtype=torch.float32))
    return model


@pytest.mark.parametrize(
    ("kind", "exceptions", "first"),
    [
        ("llama", {"embed_tokens": fp8}, "model.embed_tokens to"),
        ("gpt2", {"wte": fp8}, "transformer.wte to"),
        ("mixtral", {".gate.": fp8}, "moe.gate to"),
        ("mixtral", {"experts.1.w2": None}, "experts.0.w1 and 7 more"),
        ("llama4_text", {"experts.1.up_proj": None}, "experts.0.down_proj and 7 more"),
        ("llama4_text", {"experts.down_proj": None}, "experts.0.gate_proj and 5 more"),
        ("hrm_text", {}, "gqkv_proj and"),
    ],
    ids=["embedding", "tied embedding", "router", "dense expert", "dense in Llama 4", "dense stack", "rearranged"],
)
def test_what_the_model_needs_dense_is_expanded(tmp_path, kind, exceptions, first):
    original = tiny(kind)
    with pytest.warns(UserWarning, match=f"expanding .*{first}"):
        assert_loads(original, *save_both(original, "fp8", tmp_path, exceptions))


def expert_counts(model):
    specs = [module.spec for module in model.modules() if isinstance(module, qt.QuantizedWeights)]
    return sorted(spec.experts for spec in specs if spec.experts)


@pytest.mark.parametrize(("kind", "odd_one"), [("mixtral", "experts.1.w3"), ("llama4_text", "experts.1.up_proj")])
def test_experts_of_mixed_formats_stay_quantised(tmp_path, kind, odd_one):
    original = tiny(kind)
    exceptions = {odd_one: lambda weight: gptq(weight, torch.randperm(64))}
    model = assert_loads(original, *save_both(original, "gptq", tmp_path, exceptions, desc_act=True))
    assert expert_counts(model) == [1, 1, 1, 2, 2, 2]


def test_a_parted_block_that_is_all_dense(tmp_path):
    original = tiny("llama4_text")
    exceptions = {f"experts.{expert}.": None for expert in range(3)}
    assert expert_counts(assert_loads(original, *save_both(original, "fp8", tmp_path, exceptions))) == []


def test_llama_4_with_a_gate_that_no_kernel_fuses(tmp_path):
    original = tiny("llama4_text", hidden_act="relu")
    assert expert_counts(assert_loads(original, *save_both(original, "fp8", tmp_path))) == [3, 3]


def test_gpt_oss_with_one_dense_stack(tmp_path):
    original = tiny("gpt_oss")
    with pytest.warns(UserWarning, match="expanding .*experts.0.gate_up_proj and 2 more"):
        assert_loads(original, *save_both(original, "mxfp4", tmp_path, {"experts.down_proj": None}))


@pytest.mark.parametrize(
    ("kind", "stacks"),
    [
        ("mixtral", functools.partial(fp8_stack, block=(1, 1000), end="_scale")),
        ("mixtral", int8_stack),
        ("gpt_oss", WHOLE_FP8),
        ("llama4_text", WHOLE_FP8),
        ("llama4_text", nvfp4_stack),
    ],
    ids=["channels", "int8", "biases", "transposed", "nvfp4"],
)
def test_stacks_of_experts_stay_quantised(tmp_path, kind, stacks):
    original = tiny(kind)
    assert expert_counts(assert_loads(original, *save_both(original, "fp8", tmp_path, stacks=stacks))) == [3, 3]


def reordered(rounding):
    """Stores a stack in the other order than the model's."""

    def stored_transposed(stack):
        stored, dense = rounding(stack.mT)
        return stored, dense.mT

    return stored_transposed


def channels_last(stack):
    stored, dense = int8_stack(stack.mT)
    return {end: tensor.mT for end, tensor in stored.items()}, dense.mT


def by_shape(square, other):
    return lambda stack: (square if stack.shape[1] == stack.shape[2] else other)(stack)


@pytest.mark.filterwarnings("ignore:expanding")
@pytest.mark.parametrize(
    ("kind", "width", "stacks", "exceptions"),
    [
        ("llama4_text", 64, reordered(int8_stack), {}),
        ("llama4_text", 64, reordered(int8_stack), {"experts.gate_up_proj": None}),
        ("llama4_text", 64, by_shape(reordered(int8_stack), channels_last), {}),
        ("llama4_text", 64, reordered(WHOLE_FP8), {}),
        ("mixtral", 32, reordered(WHOLE_FP8), {}),
        ("mixtral", 64, reordered(channels_last), {"experts.gate_up_proj": None}),
        ("mixtral", 64, reordered(nvfp4_stack), {}),
        ("llama4_text", 128, nvfp4_stack, {"experts.gate_up_proj": None}),
        ("gpt_oss", 64, int8_stack, {}),
        ("gpt_oss", 64, WHOLE_FP8, {"experts.gate_up_proj": None}),
    ],
    ids=[
        *["both signs", "scales", "two orders", "sibling", "square gate_up", "scales last", "nvfp4", "square bytes"],
        *["scales along K", "the model's order"],
    ],
)
def test_the_order_of_a_square_stack(tmp_path, kind, width, stacks, exceptions):
    original = tiny(kind, intermediate_size=width)
    assert_loads(original, *save_both(original, "fp8", tmp_path, exceptions, stacks))


def test_a_stack_keeps_its_static_scale_of_x(tmp_path):
    def calibrated(stack):
        stored, dense = WHOLE_FP8(stack)
        return stored | {"_input_scale": torch.tensor([0.25, 0.5, 0.125])}, dense

    def calibrated_layer(weight):
        stored, dense = fp8(weight)
        return stored | {"input_scale": torch.ones(1)}, dense

    exceptions = {"self_attn": calibrated_layer, "lm_head": None}
    quantised, _ = save_both(tiny("mixtral"), "fp8", tmp_path, exceptions, calibrated)
    model = qkiln.load(quantised, max_tokens=1, progress=False, activation="e4m3", x_scales="tensor")
    experts = model.model.layers[0].mlp.experts
    assert (experts.gate_up.x_scale.item(), experts.down.x_scale.item()) == (0.5, 0.5)


def test_stacks_with_short_last_blocks(tmp_path):
    """Shapes alone would suggest that 96 channels have two blocks of 48."""

    def in_blocks(weight):
        stored, dense = fp8_stack(weight[None], (64, 64))
        return {f"weight{end}": tensor.reshape(-1, tensor.shape[-1]) for end, tensor in stored.items()}, dense[0]

    original, exceptions = tiny("mixtral"), {"self_attn": in_blocks, "lm_head": None}
    stacks = functools.partial(fp8_stack, block=(64, 64))
    model = assert_loads(
        original, *save_both(original, "fp8", tmp_path, exceptions, stacks, weight_block_size=[64, 64])
    )
    assert expert_counts(model) == [3, 3]


@pytest.mark.parametrize(
    ("kind", "stacks", "exceptions"),
    [("mixtral", functools.partial(fp8_stack, block=(8, 8)), {}), ("llama4_text", nvfp4_stack, {"s.down_proj": None})],
    ids=["small blocks", "one dense"],
)
def test_stacks_that_no_op_takes_are_expanded(tmp_path, kind, stacks, exceptions):
    original = tiny(kind)
    with pytest.warns(UserWarning, match=r"expanding .*experts\.\w+_proj "):
        assert_loads(original, *save_both(original, "fp8", tmp_path, exceptions, stacks))


GROUPS_OF_8 = functools.partial(gptq, group_size=8)


@pytest.mark.parametrize(
    ("kind", "method", "changes", "exceptions", "first"),
    [
        ("llama", "fp8", {"intermediate_size": 100}, {}, "down_proj to"),
        ("llama", "bitsandbytes", {"intermediate_size": 99}, {}, "down_proj to"),
        ("llama", "bitnet", {"intermediate_size": 100}, {}, "down_proj to"),
        ("gpt2", "fp8", {"n_inner": 100}, {}, "mlp.c_proj to"),
        ("mixtral", "fp8", {"intermediate_size": 100}, {}, "experts.0.w1 and 8 more"),
        ("llama", "gptq", {}, {"o_proj.weight": GROUPS_OF_8, "lm_head": GROUPS_OF_8}, "lm_head and 1 more"),
    ],
    ids=["fp8", "rows inside bytes", "bitnet", "Conv1D", "experts", "groups"],
)
def test_layers_that_no_op_takes_are_expanded(tmp_path, kind, method, changes, exceptions, first):
    original, settings = tiny(kind, **changes), {"dynamic": {".*(o_proj|lm_head)": {"group_size": 8}}}
    with pytest.warns(UserWarning, match=f"expanding .*{first}"):
        assert_loads(original, *save_both(original, method, tmp_path, exceptions, **settings))


def test_tensors_in_another_format_than_the_configs(tmp_path):
    def cast(weight):
        return {"weight": weight.to(torch.float8_e5m2)}, weight.to(torch.float8_e5m2).float()

    original = tiny("llama")
    exceptions = {
        "embed_tokens": fp8,
        "model.norm": cast,
        "up_proj": lambda weight: ({"weight": weight.double()}, weight),
    }
    with pytest.warns(UserWarning, match=r"expanding model.* and 1 more"):
        assert_loads(original, *save_both(original, "gptq", tmp_path, exceptions))


def test_what_the_model_does_not_use_is_no_obstacle(tmp_path):
    original = tiny("llama")
    quantised, dense = save_both(original, "fp8", tmp_path)
    unused = {f"mtp.fc.{end}": tensor for end, tensor in fp8(torch.randn(8, 12))[0].items()}
    unused["mtp.mlp.experts.down_proj"] = torch.zeros(2, 48, 64, dtype=torch.uint8)
    unused["mtp.head.weight"] = torch.zeros(8, 8, dtype=torch.int16)
    unused["mtp.table"] = torch.zeros(8, 8, dtype=torch.float8_e4m3fn)
    change_tensors(quantised, unused)
    assert sum(name.startswith("mtp.") for name in qkiln.Checkpoint(quantised).skipped) == 4
    assert_loads(original, quantised, dense)


def test_load_warns_of_what_it_drops(tmp_path):
    quantised, _ = save_both(tiny("llama", num_hidden_layers=2), "fp8", tmp_path, {"layers.1.": None})
    change_config(quantised, num_hidden_layers=1)
    extra = fp8(torch.randn(64, 64))[0]
    change_tensors(quantised, {f"model.layers.0.mlp.shared.up_proj.{end}": tensor for end, tensor in extra.items()})
    with pytest.warns(UserWarning, match=r"dropping model\.layers\.1 and 1 more"):
        qkiln.load(quantised, max_tokens=1, progress=False)


@pytest.mark.filterwarnings("error:dropping")
@pytest.mark.parametrize("sign", ["config", "tensors", "class"])
def test_a_last_block_for_multi_token_prediction_is_no_obstacle(tmp_path, monkeypatch, sign):
    quantised, _ = save_both(tiny("llama", num_hidden_layers=2), "fp8", tmp_path)
    change_config(quantised, num_hidden_layers=1, num_nextn_predict_layers=int(sign == "config"))
    if sign == "tensors":
        change_tensors(quantised, {"model.layers.1.eh_proj.weight": torch.zeros(64, 128).half()})
    if sign == "class":
        monkeypatch.setattr(transformers.LlamaForCausalLM, "_keys_to_ignore_on_load_unexpected", [r"layers\.1\."])
    assert len(qkiln.load(quantised, max_tokens=1, progress=False).model.layers) == 1


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_a_byte_order_mark(tmp_path, monkeypatch, file):
    original = tiny("llama")
    original.generation_config.max_new_tokens = 7
    quantised, dense = save_both(original, "gptq", tmp_path)
    (quantised / file).write_bytes(codecs.BOM_UTF8 + (quantised / file).read_bytes())
    monkeypatch.chdir(tmp_path)
    model = assert_loads(original, quantised.name, dense)
    assert (model.generation_config.max_new_tokens, model.config.name_or_path) == (7, quantised.name)
    assert (quantised / file).read_bytes().startswith(codecs.BOM_UTF8)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_checkpoints_own_code_runs_only_if_trusted(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    original = tiny("llama")
    quantised, dense = save_both(original, "gptq", tmp_path)
    (quantised / "own.py").write_text(
        "import transformers\n"
        "class Config(transformers.LlamaConfig): model_type = 'own'\n"
        "class Own(transformers.LlamaForCausalLM): config_class = Config\n"
    )
    config = json.loads((quantised / "config.json").read_text()) | {"model_type": "own", "architectures": ["Own"]}
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Own"}
    (quantised / "config.json").write_text(json.dumps(config), encoding)
    with pytest.raises(qkiln.UnsupportedError, match="trust_remote_code=True"):
        qkiln.load(quantised)
    model = qkiln.load(quantised, max_tokens=6, progress=False, trust_remote_code=True)
    assert type(model).__name__ == "Own"
    assert_as_close_as_fp16(model, type(original).from_pretrained(dense, dtype=torch.float32))


@pytest.mark.filterwarnings("ignore:expanding")
@pytest.mark.parametrize("width", [96, 100])
def test_bitnet_layers_keep_their_norms(tmp_path, width):
    original = tiny("llama", intermediate_size=width)
    quantised, dense = save_both(original, "bitnet", tmp_path, use_rms_norm=True, rms_norm_eps=0.01)
    twin = transformers.AutoModelForCausalLM.from_pretrained(dense, dtype=torch.float32)
    tensors = {name: tensor.clone() for name, tensor in load_file(quantised / "model.safetensors").items()}
    for name, module in list(twin.named_modules()):
        if isinstance(module, torch.nn.Linear):
            norm = transformers.models.llama.modeling_llama.LlamaRMSNorm(module.in_features, 0.01)
            tensors[f"{name}.rms_norm.weight"] = (torch.rand(module.in_features) + 0.5).half()
            norm.weight.data = tensors[f"{name}.rms_norm.weight"].float()
            twin.set_submodule(name, torch.nn.Sequential(norm, module))
    save_file(tensors, quantised / "model.safetensors")
    assert_as_close_as_fp16(qkiln.load(quantised, max_tokens=6, progress=False), twin)


@pytest.mark.parametrize("files", [["gptq_model-4bit-32g"], ["m-00001-of-00002", "m-00002-of-00002"]])
def test_other_file_names_a_padded_head_and_settings_for_generation(tmp_path, files):
    original = tiny("llama")
    original.generation_config.max_new_tokens = 7

    def padded(weight):
        stored, dense = gptq(torch.cat([weight, weight[:32]]))
        return stored, dense[:-32]

    quantised, dense = save_both(original, "gptq", tmp_path, {"lm_head": padded})
    tensors = load_file(quantised / "model.safetensors")
    homes = {name: f"{files[index % len(files)]}.safetensors" for index, name in enumerate(tensors)}
    for file in {*homes.values()}:
        save_file({name: tensors[name] for name in tensors if homes[name] == file}, quantised / file)
    if len(files) > 1:
        (quantised / "m.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (quantised / "model.safetensors").unlink()
    assert assert_loads(original, quantised, dense).generation_config.max_new_tokens == 7


@pytest.mark.parametrize("kind", ["llama", "gpt2", "mixtral", "gpt_oss", "llama4_text"])
def test_quantize(kind, capfd):
    dense = tiny(kind).half().float()
    model = qkiln.quantize(copy.deepcopy(dense), "nf4", dtype=torch.float16, max_tokens=6, group_size=32)
    assert "Preparing kernels" in capfd.readouterr().err
    assert type(model.lm_head) is torch.nn.Linear
    stacks = {name: module for name, module in model.named_modules() if isinstance(module, qt.QuantizedWeights)}
    assert len(stacks) == {"llama": 7, "gpt2": 4, "mixtral": 6, "gpt_oss": 6, "llama4_text": 9}[kind]
    for name, module in stacks.items():
        weight = dense.get_parameter(f"{name}_proj" if module.spec.experts else f"{name}.weight")
        transposed = kind == "gpt2" or (module.spec.experts and kind != "mixtral")
        weight.copy_(module.dequantize().mT if transposed else module.dequantize())
    dense.set_experts_implementation("eager")
    assert_as_close_as_fp16(model, dense)
    assert torch.equal(copy.deepcopy(model)(IDS).logits, model(IDS).logits)


def test_a_loaded_model_generates_and_compiles(tmp_path):
    quantised, dense = save_both(tiny("llama"), "gptq", tmp_path)
    model = qkiln.load(quantised / "model.safetensors", max_tokens=6, progress=False)
    twin = transformers.AutoModelForCausalLM.from_pretrained(dense, dtype=torch.float32).to(DEVICE)
    assert torch.equal(*(one.generate(IDS, max_new_tokens=3, do_sample=False) for one in (model, twin)))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(IDS, use_cache=False).logits, model(IDS, use_cache=False).logits)


def test_siblings_fuse_and_take_a_gate(tmp_path):
    quantised, dense = save_both(tiny("llama"), "gptq", tmp_path)
    names = [f"model.layers.0.mlp.{part}_proj" for part in ("gate", "up")]
    layer = qt.Linear.from_weights(qkiln.Checkpoint(quantised).read(names, tp_rank=1, tp_size=2), gate="silu")
    tensors = load_file(dense / "model.safetensors")
    assert torch.equal(layer.dequantize().cpu(), torch.cat([tensors[f"{name}.weight"][48:] for name in names]))
    assert layer.out_features == 48
