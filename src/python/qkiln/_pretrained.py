"""Has transformers build a model and load its dense tensors, with gaps where the quantised layers go."""

import copy
import fnmatch
import json
import re
import warnings
from pathlib import Path
from typing import Any, NoReturn

import torch
import transformers
from safetensors.torch import load_file  # type: ignore[import-not-found, unused-ignore]
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from . import _mixtures
from ._checkpoint import Checkpoint
from ._errors import UnsupportedError
from ._places import Places, shape_of


@register_quantization_config("qkiln")
class _Config(QuantizationConfigMixin):
    """`gaps` names modules, and `ends` the last parts of the names of their layers in the checkpoint.

    `norms` gives the epsilon of each module that needs a norm of its own.
    """

    def __init__(self, gaps: list[str], ends: list[str], norms: dict[str, float], **_: object) -> None:
        self.quant_method: Any = "qkiln"
        self.gaps, self.ends, self.norms = gaps, ends, norms


@register_quantizer("qkiln")
class _Quantizer(HfQuantizer):
    quantization_config: _Config

    def _process_model_before_weight_loading(self, model: Any, **_: object) -> None:
        settings = self.quantization_config
        for module in map(model.get_submodule, settings.gaps):
            _mixtures.hollow(module)
        for name, eps in settings.norms.items():
            module = model.get_submodule(name)
            module.rms_norm = LlamaRMSNorm(shape_of(module)[1], eps)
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


def _dense_config(
    folder: Path, checkpoint: Checkpoint, trust_remote_code: bool
) -> tuple[transformers.PretrainedConfig, dict[str, Any]]:
    """Also the settings of quantisation that it had."""
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    except ValueError as error:
        raise UnsupportedError(f"{folder}: transformers cannot read its config: {error}") from error
    settings: dict[str, Any] = {}
    for part in (config, config.get_text_config()):
        settings |= vars(part).pop("quantization_config", None) or {}
        if any(layer.role == "head" for layer in (*checkpoint.layers, *checkpoint._unrunnable)):
            part.tie_word_embeddings = False
    return config, settings


def _files_of(path: Path, folder: Path) -> list[Path]:
    """Those that the C library chose, and has checked. transformers itself looks for only two names."""
    single = folder / "model.safetensors" if path.is_dir() or path.suffix == ".json" else path
    if single.exists() and not fnmatch.fnmatchcase(single.name, "*-[0-9]*-of-[0-9]*.safetensors"):
        return [single]
    for index in (folder / "model.safetensors.index.json", *sorted(folder.glob("[!.]*.safetensors.index.json"))):
        if index.exists():
            return [folder / name for name in sorted({*json.loads(index.read_bytes())["weight_map"].values()})]
    return [*folder.glob("[!.]*.safetensors")]


def _class_of(folder: Path, config: transformers.PretrainedConfig) -> Any:
    # Only a config that was trusted has a class from the checkpoint's own code.
    if not type(config).__module__.startswith("transformers."):
        for reference in getattr(config, "auto_map", {}).values():
            if isinstance(reference, str) and reference.rpartition(".")[2] in (config.architectures or ()):
                return get_class_from_dynamic_module(reference, folder)
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UnsupportedError(f"{folder}: transformers has no class for its architectures, {config.architectures}")
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def _refuse_missing(folder: Path, checkpoint: Checkpoint, missing: list[str]) -> NoReturn:
    """Weights in a format that the config does not name are skipped, under names of that format's."""
    stem = missing[0].removesuffix("weight")
    hints = [f"; {name} is skipped: {reason}" for name, reason in checkpoint.skipped.items() if name.startswith(stem)]
    listed = ", ".join(missing[:3]) + "".join(hints[:1])
    raise UnsupportedError(f"{folder}: it lacks {len(missing)} of the model's tensors: {listed}")


def load_dense_parts(
    path: Path, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, trust_remote_code: bool
) -> tuple[transformers.PreTrainedModel, Places]:
    """The model is on the CPU, and the modules at those places have no weights."""
    folder = path if path.is_dir() else path.parent
    config, settings = _dense_config(folder, checkpoint, trust_remote_code)
    kind = _class_of(folder, config)
    with torch.device("meta"):
        outline = kind(copy.deepcopy(config))
    # The files are mapped, so only the tensors that the model takes are read.
    tensors = {name: tensor for file in _files_of(path, folder) for name, tensor in load_file(file).items()}
    try:
        places = Places(outline, checkpoint, tensors, settings.get("weight_block_size") or (), device, dtype)
    except UnsupportedError as error:
        raise UnsupportedError(f"{folder}: {error}", error.status) from error
    if places.expanded:
        first, *rest = places.expanded
        others = f" and {len(rest)} more" if rest else ""
        why = "as the model needs it dense or no kernel takes it"
        warnings.warn(f"expanding {first}{others} to 16 bits, {why}", stacklevel=3)
    names = [*places.layers, *places.stacks, *(layer.name for layers in places.layers.values() for layer in layers)]
    norms = dict.fromkeys(places.products, settings.get("rms_norm_eps") or 1e-6) if settings.get("use_rms_norm") else {}
    gaps = _Config([*places.layers, *places.stacks], sorted({name.rpartition(".")[2] for name in names}), norms)
    model, report = kind.from_pretrained(
        None, config=config, state_dict=tensors, dtype=dtype, quantization_config=gaps, output_loading_info=True
    )
    # transformers has made these up.
    if missing := sorted(report["missing_keys"]):
        _refuse_missing(folder, checkpoint, missing)
    model.name_or_path = model.config.name_or_path = str(folder)
    if model.can_generate() and (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model, places
