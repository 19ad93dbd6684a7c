"""How each library is called. Each is imported only when it is used, so that a missing one fails alone."""

import dataclasses
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from layer import GROUP, ZERO, Layer, Rotation
from torch import Tensor


def with_qkiln(layer: Layer, overlap: bool) -> Rotation:
    import qkiln.torch as qt

    spec = qt.Spec(layer.n, layer.k, "uint4", GROUP)
    packed = qt.pack(qt.Source(layer.codes, layer.scales), spec)
    return layer.rotation(lambda weights, x: qt.matmul(x, weights, spec, overlap=overlap), packed)


def with_floor(layer: Layer, overlap: bool) -> Rotation:
    import floor

    data = torch.randint(256, (layer.checkpoint_bytes,), dtype=torch.uint8, device="cuda")
    sink = torch.empty(1, dtype=torch.int32, device="cuda")
    return layer.rotation(lambda weights, _x: floor.read(weights, sink, overlap), data)


def with_cublas(layer: Layer) -> Rotation:
    torch.backends.cuda.matmul.allow_fp16_accumulation = False
    dense = layer.dense(torch.float16)
    return layer.rotation(lambda weights, x: torch.nn.functional.linear(x, weights), dense, dense.nbytes)


def with_torch_int4(layer: Layer) -> Rotation:
    packed = torch._convert_weight_to_int4pack(layer.codes[:, ::2] << 4 | layer.codes[:, 1::2], 8)
    scales = layer.scales.T.bfloat16()
    both = packed, torch.stack([scales, torch.zeros_like(scales)], -1).contiguous()
    return layer.rotation(lambda weights, x: torch._weight_int4pack_mm(x, weights[0], GROUP, weights[1]), both)


def with_humming(layer: Layer, overlap: bool) -> Rotation:
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    form = {"dtype": "uint4", "group_size": GROUP}
    module = HummingLayer(shape_n=layer.n, shape_k=layer.k, weight_config=form, torch_dtype=torch.float16).cuda()
    words = (layer.codes[:, ::2] | layer.codes[:, 1::2] << 4).contiguous().view(torch.int32)
    module.load_state_dict({"weight": words, "weight_scale": layer.scales, "locks": module.locks})
    module.transform()
    # Its own choice for each M, which spares compiling for every other M. The `use_pdl` of a call does not reach the
    # product, so dependent launch has to be set here.
    choices = {m: get_heuristics_config(module.humming_config, shape_m=m) for m in layer.tokens}
    tuning = json.dumps([[m - 1, m, choice | {"use_pdl": overlap}] for m, choice in choices.items()])
    return layer.rotation(lambda weights, x: weights(x, tuning_config=tuning), module)


def with_gemlite(layer: Layer, constant_zero: bool) -> Rotation:
    """Its loaders give every group a zero, but it also takes a constant, and either may be the faster."""
    import gemlite

    # It ships tuned settings for the H100, but would not look at them on another card of that generation.
    if torch.cuda.get_device_capability() == (9, 0):
        gemlite.load_config(str(Path(gemlite.__file__).parent / "configs" / "h100.json"))
    # Saves a launch that clears y at M = 1.
    gemlite.set_kernel_caching(True)
    half = gemlite.DType.FP16
    module = gemlite.GemLiteLinear(4, GROUP, layer.k, layer.n, input_dtype=half, output_dtype=half)
    module.pack(layer.codes, layer.scales, ZERO if constant_zero else torch.full_like(layer.scales, ZERO))

    def launch(weights: Any, x: Tensor) -> Tensor:
        # At 64 it picks the plain kernel, though its shipped settings are for the split one. So one variant has each.
        return weights.forward_manual(x, "GEMM_SPLITK") if constant_zero and len(x) == 64 else weights(x)

    return layer.rotation(launch, module)


@dataclasses.dataclass(frozen=True)
class Contender:
    name: str
    library: str
    prepare: Callable[[Layer], Rotation]
    overlap: bool = False
    dtype: torch.dtype = torch.float16


CONTENDERS = [
    Contender("qkiln", "qkiln", partial(with_qkiln, overlap=True), overlap=True),
    Contender("qkiln, no overlap", "qkiln", partial(with_qkiln, overlap=False)),
    Contender("floor", "floor", partial(with_floor, overlap=True), overlap=True),
    Contender("floor, no overlap", "floor", partial(with_floor, overlap=False)),
    Contender("cuBLAS fp16", "cublas", with_cublas),
    Contender("Humming", "humming", partial(with_humming, overlap=True), overlap=True),
    Contender("Humming, no overlap", "humming", partial(with_humming, overlap=False)),
    Contender("GemLite", "gemlite", partial(with_gemlite, constant_zero=False)),
    Contender("GemLite, constant zero", "gemlite", partial(with_gemlite, constant_zero=True)),
    Contender("PyTorch int4 (bf16 only)", "int4", with_torch_int4, dtype=torch.bfloat16),
]
BY_NAME = {contender.name: contender for contender in CONTENDERS}
PEERS = ("humming", "gemlite", "int4")
