"""Has transformers build a model and load its dense tensors, with gaps where the quantised layers go."""

import copy
import fnmatch
import json
import re
import warnings
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file  # type: ignore[import-not-found, unused-ignore]
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.pytorch_utils import Conv1D
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from . import _mixtures
from ._checkpoint import Checkpoint, LayerInfo
from ._errors import UnsupportedError

# The checkpoint's layers that each module of the model stands for.
Places = dict[str, list[LayerInfo]]


def _spelling_in(names: Container[str], name: str, prefix: str) -> str | None:
    """A checkpoint may be of the bare model, or of one with a head."""
    spellings = (name, f"{prefix}.{name}", name.removeprefix(f"{prefix}."))
    return next((spelling for spelling in spellings if spelling in names), None)


def _renamed(key: str, rules: list[Any]) -> str:
    for rule in rules:
        key = rule.rename_source_key(key)[0]
    return key


def shape_of(linear: Any) -> tuple[int, int]:
    n, k = linear.weight.T.shape if isinstance(linear, Conv1D) else linear.weight.shape
    return n, k


def _is_product(module: torch.nn.Module) -> bool:
    """Other subclasses of Linear, such as routers, have a forward of their own."""
    return type(module).forward in (torch.nn.Linear.forward, Conv1D.forward) or type(module).__name__ == "FalconLinear"


def _check_shape(linear: torch.nn.Module, name: str, layer: LayerInfo) -> None:
    n, k = shape_of(linear)
    is_padded = layer.role == "head" and layer.n > n
    if k != layer.k or (n != layer.n and not is_padded):
        raise UnsupportedError(f"{layer.name} is {layer.n} by {layer.k}, but the config makes {name} {n} by {k}")


def _find_places(model: transformers.PreTrainedModel, checkpoint: Checkpoint) -> tuple[Places, list[LayerInfo]]:
    """Also the layers that the model needs dense: an embedding, a router, or one that transformers rearranges."""
    rules = get_model_conversion_mapping(model)
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if not isinstance(rule, WeightRenaming)]
    modules, parameters, prefix = dict(model.named_modules()), model.state_dict(), model.base_model_prefix
    places: Places = {}
    dense = []
    for layer in checkpoint.layers:
        key = _renamed(f"{layer.name}.weight", renamings)
        stack = None if layer.expert is None else _spelling_in(modules, key.rpartition(f".{layer.expert}.")[0], prefix)
        name = _spelling_in(modules, key.removesuffix(".weight"), prefix)
        is_rearranged = any(rule.rename_source_key(key)[1] for rule in converters)
        if stack and _mixtures.is_experts(modules[stack]):
            places.setdefault(stack, []).append(layer)
        elif name and _is_product(modules[name]) and not is_rearranged:
            _check_shape(modules[name], name, layer)
            places[name] = [layer]
        elif _spelling_in(parameters, _renamed(key, converters), prefix):
            dense.append(layer)
    for name in [name for name, layers in places.items() if _mixtures.is_partly_dense(modules[name], layers)]:
        dense += places.pop(name)
    return places, dense


@register_quantization_config("qkiln")
class _Config(QuantizationConfigMixin):
    """`gaps` names modules, and `ends` the last parts of the names of their layers in the checkpoint."""

    def __init__(self, gaps: list[str], ends: list[str], norm_eps: float | None, **_: object) -> None:
        self.quant_method: Any = "qkiln"
        self.gaps, self.ends, self.norm_eps = gaps, ends, norm_eps


@register_quantizer("qkiln")
class _Quantizer(HfQuantizer):
    quantization_config: _Config

    def _process_model_before_weight_loading(self, model: Any, **_: object) -> None:
        settings = self.quantization_config
        for module in map(model.get_submodule, settings.gaps):
            _mixtures.hollow(module)
            if settings.norm_eps is not None and not _mixtures.is_experts(module):
                module.rms_norm = LlamaRMSNorm(shape_of(module)[1], settings.norm_eps)
        # transformers would list each of their tensors as unexpected.
        ours = rf"(^|\.)({'|'.join(map(re.escape, settings.ends))})[._]"
        model._keys_to_ignore_on_load_unexpected = {*(model._keys_to_ignore_on_load_unexpected or ()), ours}

    def is_serializable(self, *_: object, **__: object) -> bool:
        return False

    @property
    def is_trainable(self) -> bool:
        return False

    @property
    def is_compileable(self) -> bool:
        return True


def _dense_config(folder: Path, checkpoint: Checkpoint) -> tuple[transformers.PretrainedConfig, float | None]:
    """Also the epsilon of the norm that BitNet may give each layer."""
    config: transformers.PretrainedConfig = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    norm_eps = None
    for part in (config, config.get_text_config()):
        settings = vars(part).pop("quantization_config", None) or {}
        if settings.get("use_rms_norm"):
            norm_eps = settings.get("rms_norm_eps") or 1e-6
        if any(layer.role == "head" for layer in checkpoint.layers):
            part.tie_word_embeddings = False
    return config, norm_eps


def _refuse_skipped_codes(folder: Path, checkpoint: Checkpoint) -> None:
    """transformers would cast them, and take them for weights."""
    for name, reason in checkpoint.skipped.items():
        is_other_data = reason.startswith("not a linear layer") and "(F8" not in reason and ".experts." not in name
        if not reason.startswith("not quantised") and not is_other_data:
            raise UnsupportedError(f"{folder}: {name} cannot run: {reason}")


def _files_of(path: Path, folder: Path) -> list[Path]:
    """Those that the C library chose, and has checked. transformers itself looks for only two names."""
    single = folder / "model.safetensors" if path.is_dir() or path.suffix == ".json" else path
    if single.exists() and not fnmatch.fnmatchcase(single.name, "*-[0-9]*-of-[0-9]*.safetensors"):
        return [single]
    for index in (folder / "model.safetensors.index.json", *sorted(folder.glob("[!.]*.safetensors.index.json"))):
        if index.exists():
            return [folder / name for name in sorted({*json.loads(index.read_bytes())["weight_map"].values()})]
    return [*folder.glob("[!.]*.safetensors")]


def _expand(
    tensors: dict[str, torch.Tensor], layers: list[LayerInfo], expanded: Callable[[str], torch.Tensor]
) -> dict[str, torch.Tensor]:
    """The tensors as they would be if those layers had been left dense."""
    if not layers:
        return tensors
    others = f" and {len(layers) - 1} more" if len(layers) > 1 else ""
    warnings.warn(f"expanding {layers[0].name}{others} to 16 bits, as the model needs it dense", stacklevel=4)
    parts = re.compile(rf"({'|'.join(re.escape(layer.name) for layer in layers)})\.(?!bias$)")
    kept = {name: tensor for name, tensor in tensors.items() if not parts.match(name)}
    return kept | {f"{layer.name}.weight": expanded(layer.name) for layer in layers}


def _class_of(folder: Path, config: transformers.PretrainedConfig) -> Any:
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UnsupportedError(f"{folder}: transformers has no class for its architectures, {config.architectures}")
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def load_dense_parts(
    path: Path, checkpoint: Checkpoint, dtype: torch.dtype, expanded: Callable[[str], torch.Tensor]
) -> tuple[transformers.PreTrainedModel, Places]:
    """The model is on the CPU, and the modules at those places have no weights. `expanded` makes a layer dense."""
    folder = path if path.is_dir() else path.parent
    _refuse_skipped_codes(folder, checkpoint)
    config, norm_eps = _dense_config(folder, checkpoint)
    kind = _class_of(folder, config)
    with torch.device("meta"):
        places, dense = _find_places(kind(copy.deepcopy(config)), checkpoint)
    # The files are mapped, so only the tensors that the model takes are read.
    tensors = {name: tensor for file in _files_of(path, folder) for name, tensor in load_file(file).items()}
    names = [*places, *(layer.name for layers in places.values() for layer in layers)]
    gaps = _Config([*places], sorted({name.rpartition(".")[2] for name in names}), norm_eps)
    model, report = kind.from_pretrained(
        None,
        config=config,
        state_dict=_expand(tensors, dense, expanded),
        dtype=dtype,
        quantization_config=gaps,
        output_loading_info=True,
    )
    # transformers has made these up.
    if missing := sorted(report["missing_keys"]):
        raise UnsupportedError(f"{folder}: it lacks {len(missing)} of the model's tensors: {', '.join(missing[:3])}")
    model.name_or_path = model.config.name_or_path = str(folder)
    if model.can_generate() and (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model, places
