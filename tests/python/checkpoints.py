"""Tiny models, saved both as quantised checkpoints and as the same weights expanded."""

import functools
import json
import re
import shutil

import torch
from safetensors.torch import load_file, save_file
from support import words

LINEAR = re.compile(r"(_proj|\.w[123]|\.c_attn|\.c_fc|lm_head)\.weight$")
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def gptq(weight, order=None, group_size=32):
    """`order` lists the columns group by group."""
    if order is not None:
        stored, dense = gptq(weight[:, order])
        places = order.argsort()
        codes = (dense / stored["scales"].T.repeat_interleave(32, 1)).round()[:, places]
        return stored | {"qweight": words(codes.T + 8, 0), "g_idx": (places // 32).int()}, dense[:, places]
    groups = weight.float().unflatten(1, (-1, group_size))
    scales = (groups.abs().amax(2) / 7).half()
    codes = (groups / scales[..., None]).round()
    zeros = torch.full(scales.shape, 7)
    stored = {"qweight": words(codes.flatten(1).T + 8, 0), "scales": scales.T, "qzeros": words(zeros.T, 1)}
    return stored, (codes * scales[..., None]).flatten(1)


def awq(weight):
    groups = weight.float().unflatten(1, (-1, 32))
    scales = ((groups.amax(2) - groups.amin(2)) / 15).half()
    zeros = (-groups.amin(2) / scales).round().clamp(0, 15)
    codes = ((groups / scales[..., None]).round() + zeros[..., None]).clamp(0, 15)
    order = (torch.arange(0, len(weight), 8)[:, None] + torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])).flatten()
    stored = {"qweight": words(codes.flatten(1)[order].T, 1), "qzeros": words(zeros[order].T, 1), "scales": scales.T}
    return stored, ((codes - zeros[..., None]) * scales[..., None]).flatten(1)


def bitsandbytes(weight):
    """The file holds the table, so any will do."""
    blocks, table = weight.float().reshape(-1, 64), torch.linspace(-1, 1, 16) ** 3
    scales = blocks.abs().amax(1, keepdim=True)
    codes = ((blocks / scales)[..., None] - table).abs().argmin(2)
    state = json.dumps({"quant_type": "nf4", "blocksize": 64, "dtype": "float16", "shape": weight.shape})
    stored = {"weight": (codes[:, ::2] << 4 | codes[:, 1::2]).byte().view(-1, 1), "weight.absmax": scales.flatten()}
    stored["weight.quant_map"] = table
    stored["weight.quant_state.bitsandbytes__nf4"] = torch.tensor([*state.encode()], dtype=torch.uint8)
    return stored, (table[codes] * scales).view(weight.shape)


def bitnet(weight):
    codes = (weight * 8).round().clamp(-1, 1)
    packed = sum((quarter + 1).byte() << 2 * index for index, quarter in enumerate(codes.chunk(4)))
    return {"weight": packed, "weight_scale": torch.tensor([8.0])}, codes.float() / 8


def fp8(weight):
    scales = weight.float().abs().amax(1, keepdim=True) / 448
    codes = (weight / scales).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scales}, codes.float() * scales


def fp8_stack(stack, block=(48, 32), end="_scale_inv"):
    """Experts in one tensor, with a scale for each block. The last blocks may be short."""
    counts = [-(-extent // size) for extent, size in zip(stack.shape[1:], block, strict=True)]
    scales = (torch.rand(len(stack), *counts) + 1) / 512
    spread = scales.repeat_interleave(block[0], 1).repeat_interleave(block[1], 2)[:, : stack.shape[1], : stack.shape[2]]
    codes = (stack / spread).to(torch.float8_e4m3fn)
    return {"": codes, end: scales.flatten() if counts == [1, 1] else scales}, codes.float() * spread


WHOLE_FP8 = functools.partial(fp8_stack, block=(1000, 1000), end="_weight_scale")


def int8_stack(stack):
    scales = stack.float().abs().amax(2, keepdim=True) / 127
    codes = (stack / scales).round()
    return {"": codes.to(torch.int8), "_scale": scales}, codes * scales


def nvfp4_stack(stack):
    """Random experts of Llama 4, as ModelOpt stores them."""
    count, k, n = stack.shape
    codes, scales = torch.randint(16, stack.shape), (torch.rand(count, k // 16, n) + 1).to(torch.float8_e4m3fn)
    values = E2M1[codes % 8] * (1 - codes // 8 * 2) * scales.float().repeat_interleave(16, 1)
    stored = {"": (codes[:, ::2] | codes[:, 1::2] << 4).byte(), "_weight_scale": scales}
    return stored | {"_weight_scale_2": torch.tensor(0.03)}, values * 0.03


def mxfp4(shape):
    """Random experts of gpt-oss, which transformers holds as [E,K,N]."""
    count, k, n = shape
    codes, scales = torch.randint(16, (count, n, k // 32, 32)), torch.randint(120, 123, (count, n, k // 32))
    values = E2M1[codes % 8] * (1 - codes // 8 * 2)
    stored = {"blocks": (codes[..., ::2] | codes[..., 1::2] << 4).byte(), "scales": scales.byte()}
    return stored, (values * 2.0 ** (scales[..., None] - 127)).flatten(2).mT


METHODS = {"gptq": gptq, "awq": awq, "bitsandbytes": bitsandbytes, "bitnet": bitnet, "fp8": fp8}
SETTINGS = {
    "gptq": {"bits": 4, "group_size": 32, "sym": True},
    "awq": {"bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"},
    "bitsandbytes": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
}


def quantise_parts(name, stack, usual, exceptions):
    """Llama 4's quantisers part its stacks into layers. The stack is rounded in place."""
    quantised, (block, _, joined) = {}, name.rpartition(".")
    parts = {"gate_up_proj": ["gate_proj", "up_proj"], "down_proj": ["down_proj"]}[joined]
    for expert, matrix in enumerate(stack):
        for part, weight in zip(parts, matrix.T.chunk(len(parts)), strict=True):
            layer = f"{block}.{expert}.{part}"
            rounding = next((own for piece, own in exceptions.items() if piece in layer), usual)
            stored, weight[:] = rounding(weight) if rounding else ({"weight": weight.half()}, weight.clone())
            quantised |= {f"{layer}.{end}": value for end, value in stored.items()}
    return quantised


def quantise_tensors(tensors, method, exceptions, stacks):
    """Returns the quantised ones, and replaces each weight in `tensors` with its rounded value."""
    quantised = {}
    for name, tensor in tensors.items():
        usual = METHODS.get(method) if LINEAR.search(name) else None
        rounding = next((own for part, own in exceptions.items() if part in name), usual)
        is_stack = tensor.dim() == 3 and "experts" in name
        if is_stack and any(own is None and part in name for part, own in exceptions.items()):
            quantised[name] = tensor
        elif is_stack and stacks:
            stored, tensors[name] = stacks(tensor)
            quantised |= {name + end: value for end, value in stored.items()}
        elif is_stack and method == "mxfp4":
            stored, tensors[name] = mxfp4(tensor.shape)
            quantised |= {f"{name}_{part}": value for part, value in stored.items()}
        elif is_stack:
            tensors[name] = tensor.float()
            quantised |= quantise_parts(name, tensors[name], METHODS[method], exceptions)
        elif rounding:
            is_conv1d = ".c_" in name
            stored, dense = rounding(tensor.T if is_conv1d else tensor)
            tensors[name] = dense.T if is_conv1d else dense
            quantised |= {name.removesuffix("weight") + part: value for part, value in stored.items()}
        else:
            quantised[name] = tensor
    return quantised


def save_both(model, method, folder, exceptions=None, stacks=None, **settings):
    """Returns the folders of the quantised model and of the dense one.

    `exceptions` maps a part of a name to the function that rounds those tensors, or to None. `stacks` rounds the
    experts of a block as one tensor.
    """
    quantised, dense = folder / "quantised", folder / "dense"
    model.half().save_pretrained(dense, save_original_format=not stacks)
    shutil.copytree(dense, quantised)
    tensors = {name: tensor.clone() for name, tensor in load_file(dense / "model.safetensors").items()}
    rounded = quantise_tensors(tensors, method, exceptions or {}, stacks)
    for place, saved in ((quantised, rounded), (dense, tensors)):
        save_file({name: tensor.contiguous() for name, tensor in saved.items()}, place / "model.safetensors")
    config = json.loads((dense / "config.json").read_text())
    config["quantization_config"] = {"quant_method": method, **SETTINGS.get(method, {}), **settings}
    (quantised / "config.json").write_text(json.dumps(config))
    return quantised, dense


def change_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def change_tensors(folder, changes):
    """Adds or replaces some, and removes those that are None."""
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()} | changes
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, folder / "model.safetensors")
