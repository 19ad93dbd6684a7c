"""Has transformers build a model and load its dense tensors, with gaps where the quantised layers go."""

import codecs
import contextlib
import copy
import fnmatch
import json
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator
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


@contextlib.contextmanager
def _without_marks(folder: Path) -> Iterator[Path]:
    """The folder, or a view of it if a config starts with a byte-order mark, which transformers cannot read."""
    texts = {file.name: file.read_bytes() for file in folder.glob("*config*.json") if file.is_file()}
    marked = {name: text for name, text in texts.items() if text.startswith(codecs.BOM_UTF8)}
    if not marked:
        yield folder
        return
    with tempfile.TemporaryDirectory() as parent:
        # transformers names the package of a checkpoint's own code after its folder.
        view = Path(parent, folder.resolve().name)
        view.mkdir(exist_ok=True)
        for file in folder.iterdir():
            if file.name in marked:
                (view / file.name).write_bytes(marked[file.name].removeprefix(codecs.BOM_UTF8))
            else:
                (view / file.name).symlink_to(file.absolute())
        yield view


def _dense_config(
    folder: Path, view: Path, checkpoint: Checkpoint, trust_remote_code: bool
) -> tuple[transformers.PretrainedConfig, dict[str, Any]]:
    """Also the settings of quantisation that it had."""
    try:
        config = transformers.AutoConfig.from_pretrained(view, trust_remote_code=trust_remote_code)
    except ValueError as error:
        why = str(error).replace(str(view), str(folder))
        raise UnsupportedError(f"{folder}: transformers cannot read its config: {why}") from error
    config.name_or_path = str(folder)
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


def _class_of(folder: Path, view: Path, config: transformers.PretrainedConfig) -> Any:
    # Only a config that was trusted has a class from the checkpoint's own code.
    if not type(config).__module__.startswith("transformers."):
        for reference in getattr(config, "auto_map", {}).values():
            if isinstance(reference, str) and reference.rpartition(".")[2] in (config.architectures or ()):
                return get_class_from_dynamic_module(reference, view)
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


def _check_shapes(folder: Path, model: torch.nn.Module, outline: torch.nn.Module, norms: Iterable[str]) -> None:
    """With a quantizer, transformers takes a tensor of any shape."""
    shapes = {name: [*tensor.shape] for name, tensor in outline.state_dict().items() if torch.is_tensor(tensor)}
    shapes |= {f"{name}.rms_norm.weight": [shape_of(outline.get_submodule(name))[1]] for name in norms}
    for name, tensor in model.state_dict().items():
        if name in shapes and [*tensor.shape] != shapes[name]:
            raise UnsupportedError(f"{folder}: {name} is {[*tensor.shape]}, but the config makes it {shapes[name]}")


def _first_of(names: list[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]


def load_dense_parts(
    path: Path, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, trust_remote_code: bool
) -> tuple[transformers.PreTrainedModel, Places]:
    """The model is on the CPU, and the modules at those places have no weights."""
    folder = path if path.is_dir() else path.parent
    with _without_marks(folder) as view:
        config, settings = _dense_config(folder, view, checkpoint, trust_remote_code)
        kind = _class_of(folder, view, config)
        has_generation = kind.can_generate() and (view / "generation_config.json").exists()
        generation = transformers.GenerationConfig.from_pretrained(view) if has_generation else None
    with torch.device("meta"):
        outline = kind(copy.deepcopy(config))
    # The files are mapped, so only the tensors that the model takes are read.
    tensors = {name: tensor for file in _files_of(path, folder) for name, tensor in load_file(file).items()}
    try:
        places = Places(outline, checkpoint, tensors, settings.get("weight_block_size") or (), device, dtype)
    except UnsupportedError as error:
        raise UnsupportedError(f"{folder}: {error}", error.status) from error
    if places.expanded:
        why = "as the model needs it dense or no kernel takes it"
        warnings.warn(f"expanding {_first_of(places.expanded)} to 16 bits, {why}", stacklevel=3)
    if places.dropped:
        warnings.warn(f"dropping {_first_of(places.dropped)}, for which the config has no place", stacklevel=3)
    names = [*places.layers, *places.stacks, *(layer.name for layers in places.layers.values() for layer in layers)]
    norms = dict.fromkeys(places.products, settings.get("rms_norm_eps") or 1e-6) if settings.get("use_rms_norm") else {}
    gaps = _Config([*places.layers, *places.stacks], sorted({name.rpartition(".")[2] for name in names}), norms)
    model, report = kind.from_pretrained(
        None, config=config, state_dict=tensors, dtype=dtype, quantization_config=gaps, output_loading_info=True
    )
    # transformers has made up those that it reports.
    if missing := sorted({*report["missing_keys"], *places.missing}):
        _refuse_missing(folder, checkpoint, missing)
    _check_shapes(folder, model, outline, norms)
    model.name_or_path = model.config.name_or_path = str(folder)
    if generation is not None:
        model.generation_config = generation
    return model, places
