"""Tiny models, saved both as quantised checkpoints and as the same weights expanded."""

import json
import re
import shutil

import torch
from safetensors.torch import load_file, save_file
from support import words

LINEAR = re.compile(r"(_proj|\.w[123]|\.c_attn|\.c_fc|lm_head)\.weight$")


def gptq(weight):
    groups = weight.float().unflatten(1, (-1, 32))
    scales = (groups.abs().amax(2) / 7).half()
    codes = (groups / scales[..., None]).round()
    zeros = torch.full(scales.shape, 7)
    stored = {"qweight": words(codes.flatten(1).T + 8, 0), "scales": scales.T, "qzeros": words(zeros.T, 1)}
    return stored, (codes * scales[..., None]).flatten(1)


def fp8(weight):
    scales = weight.float().abs().amax(1, keepdim=True) / 448
    codes = (weight / scales).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scales}, codes.float() * scales


def mxfp4(shape):
    """Random experts of gpt-oss, which transformers holds as [E,K,N]."""
    count, k, n = shape
    codes, scales = torch.randint(16, (count, n, k // 32, 32)), torch.randint(120, 123, (count, n, k // 32))
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - codes // 8 * 2)
    stored = {"blocks": (codes[..., ::2] | codes[..., 1::2] << 4).byte(), "scales": scales.byte()}
    return stored, (values * 2.0 ** (scales[..., None] - 127)).flatten(2).mT


def quantise_tensors(tensors, method):
    """Returns the quantised ones, and replaces each weight in `tensors` with its rounded value."""
    quantised = {}
    for name, tensor in tensors.items():
        if method == "mxfp4" and tensor.dim() == 3:
            stored, tensors[name] = mxfp4(tensor.shape)
            quantised |= {f"{name}_{part}": value for part, value in stored.items()}
        elif tensor.dim() == 3 and "experts" in name:
            # Llama 4's quantisers part its stacks into layers.
            stack, _, joined = name.rpartition(".")
            parts = {"gate_up_proj": ["gate_proj", "up_proj"], "down_proj": ["down_proj"]}[joined]
            tensors[name] = tensor = tensor.float()
            for expert, matrix in enumerate(tensor):
                for part, weight in zip(parts, matrix.T.chunk(len(parts)), strict=True):
                    stored, weight[:] = fp8(weight)
                    quantised |= {f"{stack}.{expert}.{part}.{end}": value for end, value in stored.items()}
        elif method != "mxfp4" and LINEAR.search(name):
            is_conv1d = ".c_" in name
            stored, dense = {"gptq": gptq, "fp8": fp8}[method](tensor.T if is_conv1d else tensor)
            tensors[name] = dense.T if is_conv1d else dense
            quantised |= {name.removesuffix("weight") + part: value for part, value in stored.items()}
        else:
            quantised[name] = tensor
    return quantised


def save_both(model, method, folder):
    """Returns the folders of the quantised model and of the dense one."""
    quantised, dense = folder / "quantised", folder / "dense"
    model.half().save_pretrained(dense)
    shutil.copytree(dense, quantised)
    tensors = {name: tensor.clone() for name, tensor in load_file(dense / "model.safetensors").items()}
    for place, saved in ((quantised, quantise_tensors(tensors, method)), (dense, tensors)):
        save_file({name: tensor.contiguous() for name, tensor in saved.items()}, place / "model.safetensors")
    config = json.loads((dense / "config.json").read_text())
    settings = {"bits": 4, "group_size": 32, "sym": True} if method == "gptq" else {}
    config["quantization_config"] = {"quant_method": method, **settings}
    (quantised / "config.json").write_text(json.dumps(config))
    return quantised, dense
