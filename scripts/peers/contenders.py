"""How each library is called. Each is imported only when it is used, so that a missing one fails alone."""

import dataclasses
import importlib.metadata
import importlib.util
import json
import sys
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
    module.load_state_dict({"weight": layer.words(), "weight_scale": layer.scales, "locks": module.locks})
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


def import_bare(name: str) -> None:
    """Lets a package's modules be imported without running its __init__.py."""
    if name not in sys.modules and (spec := importlib.util.find_spec(name)):
        sys.modules[name] = package = importlib.util.module_from_spec(spec)
        vars(package)["__version__"] = importlib.metadata.version(name)


def with_marlin(layer: Layer) -> Rotation:
    """GPTQModel's copy of vLLM's gptq_marlin, with the defaults of both: partial sums in fp32, and no atomics."""
    # Its __init__.py would patch Triton's autotuner, which GemLite uses in this process.
    import_bare("gptqmodel")
    from gptqmodel.utils import marlin
    from gptqmodel.utils.marlin_scalar_type import scalar_types

    n, k, device = layer.n, layer.k, layer.codes.device
    # Stands for the zeros and for the order of the groups, which these weights do not have.
    empty = torch.empty(0, dtype=torch.int32, device=device)
    packed = marlin.gptq_marlin_repack(layer.words().T.contiguous(), empty, k, n, 4, torch.float16)
    scales = marlin.marlin_permute_scales(layer.scales.T.contiguous(), k, n, GROUP)

    def launch(weights: Any, x: Tensor) -> Any:
        return marlin.apply_gptq_marlin_linear(x, **weights, wtype=scalar_types.uint4b8, is_k_full=True)

    tensors = {"weight": packed, "weight_scale": scales, "workspace": marlin.marlin_make_workspace_new(device)}
    absent = dict.fromkeys(["weight_zp", "g_idx", "g_idx_sort_indices"], empty)
    return layer.rotation(launch, tensors | absent | {"output_size_per_partition": n, "input_size_per_partition": k})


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
    Contender("Marlin", "marlin", with_marlin),
    Contender("PyTorch int4 (bf16 only)", "int4", with_torch_int4, dtype=torch.bfloat16),
]
BY_NAME = {contender.name: contender for contender in CONTENDERS}
PEERS = ("humming", "gemlite", "marlin", "int4")
