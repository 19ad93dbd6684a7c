"""Has transformers build a model and load its dense tensors, with gaps where the quantised layers go."""

import re
from collections.abc import Container
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming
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


def _find_places(model: transformers.PreTrainedModel, checkpoint: Checkpoint) -> Places:
    rules = get_model_conversion_mapping(model)
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if not isinstance(rule, WeightRenaming)]
    modules, parameters, prefix = dict(model.named_modules()), dict(model.named_parameters()), model.base_model_prefix
    places: Places = {}
    for layer in checkpoint.layers:
        key = _renamed(f"{layer.name}.weight", renamings)
        name = _spelling_in(modules, key.removesuffix(".weight"), prefix)
        if name is None and layer.expert is not None:
            name = _spelling_in(modules, key.rpartition(f".{layer.expert}.")[0], prefix)
        if name is not None:
            _check_place(modules[name], name, layer)
            places.setdefault(name, []).append(layer)
        elif target := _spelling_in(parameters, _renamed(key, converters), prefix):
            raise UnsupportedError(f"{layer.name} is quantised, but transformers would rearrange it into {target}")
    return places


def _check_place(module: Any, name: str, layer: LayerInfo) -> None:
    if _mixtures.is_experts(module):
        return
    if not isinstance(module, torch.nn.Linear | Conv1D):
        raise UnsupportedError(
            f"{layer.name} is quantised, but {name} is a {type(module).__name__}, not a linear layer"
        )
    n, k = module.weight.T.shape if isinstance(module, Conv1D) else module.weight.shape
    if (n, k) != (layer.n, layer.k):
        raise UnsupportedError(f"{layer.name} is {layer.n} by {layer.k}, but the config makes {name} {n} by {k}")


@register_quantization_config("qkiln")
class _Config(QuantizationConfigMixin):
    def __init__(self, path: str, **_: object) -> None:
        self.quant_method: Any = "qkiln"
        self.path = path


@register_quantizer("qkiln")
class _Quantizer(HfQuantizer):
    quantization_config: _Config

    def _process_model_before_weight_loading(self, model: Any, **_: object) -> None:
        checkpoint = Checkpoint(self.quantization_config.path)
        self.places = _find_places(model, checkpoint)
        for name in self.places:
            _mixtures.hollow(model.get_submodule(name))
        # transformers would list each of their tensors as unexpected.
        ends = {layer.name.rpartition(".")[2] for layers in self.places.values() for layer in layers}
        ends |= {name.rpartition(".")[2] for name in self.places}
        ours = rf"(^|\.)({'|'.join(map(re.escape, sorted(ends)))})[._]"
        model._keys_to_ignore_on_load_unexpected = {*(model._keys_to_ignore_on_load_unexpected or ()), ours}

    def is_serializable(self, *_: object, **__: object) -> bool:
        return False

    @property
    def is_trainable(self) -> bool:
        return False

    @property
    def is_compileable(self) -> bool:
        return True


def _dense_config(folder: Path, checkpoint: Checkpoint) -> transformers.PretrainedConfig:
    config: transformers.PretrainedConfig = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    for part in (config, config.get_text_config()):
        if (vars(part).pop("quantization_config", None) or {}).get("use_rms_norm"):
            raise UnsupportedError(f"{folder}: BitNet layers with a norm of their own (use_rms_norm) are not supported")
        if any(layer.role == "head" for layer in checkpoint.layers):
            part.tie_word_embeddings = False
    return config


def _refuse_skipped_codes(folder: Path, checkpoint: Checkpoint) -> None:
    """transformers would cast them, and take them for weights."""
    for name, reason in checkpoint.skipped.items():
        is_other_data = reason.startswith("not a linear layer") and "(F8" not in reason and ".experts." not in name
        if not reason.startswith("not quantised") and not is_other_data:
            raise UnsupportedError(f"{folder}: {name} cannot run: {reason}")


def load_dense_parts(
    folder: Path, checkpoint: Checkpoint, dtype: torch.dtype
) -> tuple[transformers.PreTrainedModel, Places]:
    """The model is on the CPU, and the modules at those places have no parameters."""
    _refuse_skipped_codes(folder, checkpoint)
    config = _dense_config(folder, checkpoint)
    names = [name for name in config.architectures or () if hasattr(transformers, name)]
    kind = getattr(transformers, names[0] if names else "AutoModelForCausalLM")
    model, report = kind.from_pretrained(
        folder, config=config, dtype=dtype, quantization_config=_Config(str(folder)), output_loading_info=True
    )
    # transformers has made these up.
    if missing := sorted(report["missing_keys"]):
        raise UnsupportedError(f"{folder}: it lacks {len(missing)} of the model's tensors: {', '.join(missing[:3])}")
    return model, model.hf_quantizer.places
