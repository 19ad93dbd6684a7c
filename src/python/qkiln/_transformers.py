"""Whole models of transformers: `qkiln.load` and `qkiln.quantize`."""

import fnmatch
import os
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

try:
    import torch
    import transformers
    from transformers.pytorch_utils import Conv1D
except ImportError as error:
    raise ImportError(f"qkiln.load and qkiln.quantize need `pip install qkiln[transformers]`: {error}") from error

from . import _mixtures, _pretrained
from ._checkpoint import Checkpoint
from ._errors import UnsupportedError
from ._places import Places, shape_of
from .torch import Linear, _cuda, prepare
from .torch._cuda import Device
from .torch._linear import model_dtype
from .torch._prepare import expect_max_tokens, with_progress

Model = TypeVar("Model", bound=torch.nn.Module)

_RUNNING_FIELDS = ("activation", "x_scales", "backend", "batch_invariant", "f16_accumulate")


def _folder_of(path: str | os.PathLike[str], with_code: bool) -> Path:
    """A name such as "owner/model" that is no file is the Hugging Face Hub's."""
    local = Path(path)
    if local.exists() or not isinstance(path, str) or path.count("/") != 1 or path.startswith((".", "/")):
        return local
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(path, allow_patterns=["*.json", "*.safetensors", *["*.py"] * with_code]))


def _install(model: torch.nn.Module, name: str, module: torch.nn.Module) -> None:
    parent, _, child = name.rpartition(".")
    setattr(model.get_submodule(parent), child, module)


def _loaded(module: Any, name: str, checkpoint: Checkpoint, places: Places, options: dict[str, Any]) -> torch.nn.Module:
    if name in places.stacks:
        return _mixtures.from_stacks(module, *places.stacks[name], options)
    if _mixtures.is_experts(module):
        return _mixtures.from_checkpoint(module, checkpoint, places.layers[name], options)
    weights, n = checkpoint.read(places.layers[name][0].name), shape_of(module)[0]
    return Linear.from_weights(weights if weights.spec.n == n else weights.slice(range(n)), **options)


def _fill_gaps(
    model: torch.nn.Module, checkpoint: Checkpoint, places: Places, options: dict[str, Any], progress: bool
) -> None:
    linears = {name: model.get_submodule(name) for name in places.products}
    norms = {name: linear._modules.pop("rms_norm", None) for name, linear in linears.items()}
    gaps = [*places.layers, *places.stacks]
    for name in with_progress(gaps, "Packing layers", len(gaps), progress):
        try:
            _install(model, name, _loaded(model.get_submodule(name), name, checkpoint, places, options))
        except ValueError as error:
            raise UnsupportedError(f"{model.name_or_path}: {name}: {error}") from error
    for name, norm in norms.items():
        if norm is not None:
            _install(model, name, torch.nn.Sequential(OrderedDict(rms_norm=norm, linear=model.get_submodule(name))))


def load(
    path: str | os.PathLike[str],
    *,
    device: Device = None,
    dtype: torch.dtype | None = None,
    max_tokens: int | None = None,
    progress: bool = True,
    trust_remote_code: bool = False,
    **changes: Any,
) -> transformers.PreTrainedModel:
    """A ready model from a quantised safetensors checkpoint, in a folder or on the Hugging Face Hub.

    Its layers go to the GPU one at a time. `dtype` defaults to the checkpoint's, and `max_tokens` is as for
    `qkiln.torch.prepare`. `changes` are fields of a `Spec` that say how to run a layer, such as `batch_invariant`.
    `trust_remote_code` lets transformers run the Python files that come with the checkpoint.
    """
    if unknown := [name for name in changes if name not in _RUNNING_FIELDS]:
        known = ", ".join(("device", "dtype", "max_tokens", "progress", "trust_remote_code", *_RUNNING_FIELDS))
        raise TypeError(f"qkiln.load has no keyword {unknown[0]}; it has {known}")
    expect_max_tokens(max_tokens)
    path = _folder_of(path, trust_remote_code)
    checkpoint = Checkpoint(path)
    if checkpoint.format == "gguf":
        raise UnsupportedError(f"{path}: qkiln.load takes safetensors; qkiln.Checkpoint reads a GGUF file's layers")
    if not checkpoint.has_weights:
        raise FileNotFoundError(f"{path}: it has a config, but no .safetensors file")
    device, dtype = _cuda.gpu(device), dtype or _cuda.DTYPES[checkpoint.activation]
    _cuda.expect_dtype("dtype", dtype, _cuda.HALVES)
    model, places = _pretrained.load_dense_parts(path, checkpoint, device, dtype, trust_remote_code)
    _fill_gaps(model, checkpoint, places, {"device": device, "dtype": dtype, **changes}, progress)
    if any(map(_mixtures.has_odd_rows, model.modules())):
        model.set_experts_implementation("eager")
    # The dense parts come last, so that a layer's upload never sits on top of the whole model.
    torch.nn.Module.to(model, device).requires_grad_(False).eval()
    prepare(model, max_tokens, progress=progress)
    return model


def _convertible(model: torch.nn.Module, skip: Sequence[str]) -> list[str]:
    """Subclasses of Linear, such as routers, have a forward of their own. A tied matrix would stay beside its copy."""
    kept = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None  # type: ignore[operator]
    return [
        name
        for name, module in model.named_modules()
        if (
            _mixtures.is_experts(module)
            or (type(module) in (torch.nn.Linear, Conv1D) and id(module.weight) not in kept)
        )
        and name
        and module is not head
        and not any(fnmatch.fnmatchcase(name, pattern) for pattern in skip)
    ]


def _converted(module: Any, name: str, options: dict[str, Any]) -> torch.nn.Module | None:
    if _mixtures.is_experts(module):
        return _mixtures.from_dense(module, name, options)
    weight = module.weight.T if isinstance(module, Conv1D) else module.weight
    return None if weight.shape[1] % 8 else Linear.from_dense(weight, name, bias=module.bias, **options)


def quantize(
    model: Model,
    format_name: str = "uint4",
    *,
    skip: Sequence[str] = ("*.gate", "*.router", "*_gate"),
    device: Device = None,
    dtype: torch.dtype | None = None,
    max_tokens: int | None = None,
    progress: bool = True,
    **changes: Any,
) -> Model:
    """Rounds a dense model's linear layers and experts to `Spec.of(format_name, n, k, **changes)`, in place.

    The head stays dense, as do modules whose names match a pattern in `skip`, which by default names routers. The
    model ends on `device`, else its own GPU, else the current one. A float32 model becomes bfloat16.
    """
    expect_max_tokens(max_tokens)
    names = _convertible(model, [skip] if isinstance(skip, str) else skip)
    if not names:
        raise ValueError("the model has no dense linear layer to quantise; for one layer use Linear.from_dense")
    first = next(model.get_submodule(names[0]).parameters())
    device = _cuda.nearest_gpu(first.device) if device is None else _cuda.gpu(device)
    was, dtype = first.dtype, dtype or model_dtype(first.dtype)
    del first
    options = {"device": device, "dtype": dtype, **changes}
    for module_name in with_progress(names, "Quantising layers", len(names), progress):
        module = _converted(model.get_submodule(module_name), format_name, options)
        if module is None:
            warnings.warn(f"{module_name} stays dense, as its width is no multiple of 8", stacklevel=2)
        else:
            _install(model, module_name, module)
    # Buffers keep their type, as rotary frequencies need float32.
    for parameter in model.parameters():
        parameter.data = parameter.data.to(device, dtype if parameter.dtype == was else parameter.dtype)
    torch.nn.Module.to(model, device).requires_grad_(False).eval()
    prepare(model, max_tokens, progress=progress)
    return model
