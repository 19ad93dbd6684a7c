"""Decides which of a checkpoint's tensors stay quantised, and makes the rest what transformers can load."""

import re
from collections.abc import Container, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming
from transformers.pytorch_utils import Conv1D

from . import _mixtures, _scaled
from ._checkpoint import Checkpoint, LayerInfo
from ._errors import UnsupportedError
from ._scaled import Scaled
from .torch import Linear, supports

_EXPERT_TENSOR = re.compile(r"(.*\.experts)\.\d+\.(?:gate_|up_|gate_up_|down_)proj\.weight")

_INDEX = re.compile(r"\.(\d+)(?=\.)")


def shape_of(linear: Any) -> tuple[int, int]:
    n, k = linear.weight.T.shape if isinstance(linear, Conv1D) else linear.weight.shape
    return n, k


def _is_product(module: torch.nn.Module) -> bool:
    """Other subclasses of Linear, such as routers, have a forward of their own."""
    return type(module).forward in (torch.nn.Linear.forward, Conv1D.forward) or type(module).__name__ == "FalconLinear"


def _check_shape(module: torch.nn.Module, name: str, layer: LayerInfo) -> None:
    n, k = _mixtures.shape_of_layer(module, layer) if _mixtures.is_experts(module) else shape_of(module)
    is_padded = layer.role == "head" and layer.n > n
    if k != layer.k or (n != layer.n and not is_padded):
        raise UnsupportedError(f"{layer.name} is {layer.n} by {layer.k}, but the config makes {name} {n} by {k}")


def _renamed(key: str, rules: list[Any]) -> str:
    for rule in rules:
        key = rule.rename_source_key(key)[0]
    return key


class _Names:
    """Finds what the key of a checkpoint's tensor stands for in a model."""

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        rules = get_model_conversion_mapping(model)
        self._renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        self._converters = [rule for rule in rules if not isinstance(rule, WeightRenaming)]
        self._prefix, self._tensors = model.base_model_prefix, model.state_dict(keep_vars=True)
        self._ignored = model._keys_to_ignore_on_load_unexpected or ()
        self.modules: dict[str, Any] = dict(model.named_modules())

    def _spelling_in(self, names: Container[str], name: str) -> str | None:
        """A checkpoint may be of the bare model, or of one with a head."""
        spellings = (name, f"{self._prefix}.{name}", name.removeprefix(f"{self._prefix}."))
        return next((spelling for spelling in spellings if spelling in names), None)

    def is_rearranged(self, key: str) -> bool:
        key = _renamed(key, self._renamings)
        return any(rule.rename_source_key(key)[1] for rule in self._converters)

    def tensor(self, key: str) -> Tensor | None:
        name = self._spelling_in(self._tensors, _renamed(key, self._renamings + self._converters))
        return self._tensors[name] if name else None

    def product(self, key: str) -> str | None:
        name = self._spelling_in(self.modules, _renamed(key, self._renamings).removesuffix(".weight"))
        return name if name and _is_product(self.modules[name]) and not self.is_rearranged(key) else None

    def experts(self, key: str, separator: str) -> str | None:
        """The module of experts that the key names before the separator."""
        name = self._spelling_in(self.modules, _renamed(key, self._renamings).rpartition(separator)[0])
        return name if name and _mixtures.is_experts(self.modules[name]) else None

    def is_ignored(self, key: str) -> bool:
        """Whether the model's class expects checkpoints to have it, and has no use for it."""
        return any(re.search(rule, name) for name in (key, _renamed(key, self._renamings)) for rule in self._ignored)

    def blocks(self, key: str) -> dict[str, bool]:
        """The entries of lists of modules that the key is in, such as "model.layers.3", and whether each exists."""
        key, blocks = _renamed(key, self._renamings), {}
        for found in _INDEX.finditer(key):
            name = self._spelling_in(self.modules, key[: found.start()])
            if name and isinstance(self.modules[name], torch.nn.ModuleList):
                blocks[f"{name}.{found[1]}"] = int(found[1]) < len(self.modules[name])
        return blocks


def _prediction_layers(config: transformers.PretrainedConfig) -> int:
    """How many layers for multi-token prediction follow the model's own."""
    text = config.get_text_config()
    return getattr(text, "num_nextn_predict_layers", None) or getattr(text, "num_mtp_layers", None) or 0


class Places:
    """Where quantised weights go in a model, which may be on the meta device. It changes `tensors` to suit.

    `block` is the config's size of FP8 blocks, if any.
    """

    def __init__(
        self,
        model: transformers.PreTrainedModel,
        checkpoint: Checkpoint,
        tensors: dict[str, Tensor],
        block: Sequence[int],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._names, self._checkpoint, self._tensors = _Names(model), checkpoint, tensors
        self._device, self._dtype = device, dtype
        # By the names of modules: the checkpoint's layers that each stands for, or a block's two stacks of experts.
        self.layers: dict[str, list[LayerInfo]] = {}
        self.stacks: dict[str, tuple[Scaled, Scaled]] = {}
        self.products: list[str] = []  # the linear modules that are quantised in the checkpoint, even if now dense
        self.expanded: list[str] = []  # the checkpoint's names
        self.missing: list[str] = []  # biases of quantised layers, of which transformers sees nothing
        self.dropped: list[str] = []  # parts of the checkpoint that the config probably should have had a place for
        self._check_depth(_prediction_layers(model.config))
        self._expand_layers(self._place_layers())
        self._place_scaled(block)
        for name, layers in self.layers.items():
            self.missing += self._missing_biases(name, layers)
        for block_name in {found[1] for key in tensors if (found := _EXPERT_TENSOR.fullmatch(key))}:
            self._stack_dense_experts(block_name)

    def _check_depth(self, prediction_layers: int) -> None:
        """Blocks past the config's last are an error, unless they are dense or for multi-token prediction."""
        names, checkpoint = self._names, self._checkpoint
        quantised = {f"{layer.name}.weight" for layer in (*checkpoint.layers, *checkpoint._unrunnable)}
        quantised |= {key for key, tensor in self._tensors.items() if tensor.dim() == 3 and tensor.element_size() == 1}
        surplus: dict[str, list[str]] = {}
        for key in sorted({*self._tensors, *quantised}):
            for block, exists in names.blocks(key).items():
                if not exists:
                    surplus.setdefault(block, []).append(key)
        if len(surplus) <= prediction_layers:
            return
        for block, keys in surplus.items():
            # eh_proj marks DeepSeek's prediction layers, and those modelled on them.
            if all(map(names.is_ignored, keys)) or any(".eh_proj." in key for key in keys):
                continue
            if not quantised.isdisjoint(keys):
                parent = block.rpartition(".")[0]
                count = len(names.modules[parent])
                raise UnsupportedError(
                    f"it has quantised layers in {block}, but the config gives {parent} only {count}"
                )
            self.dropped.append(block)

    def _missing_biases(self, name: str, layers: list[LayerInfo]) -> list[str]:
        module, missing = self._names.modules[name], {}
        for layer in layers:
            bias = f"{_mixtures.stack_of(module, layer)}_bias" if _mixtures.is_experts(module) else "bias"
            if getattr(module, bias, None) is not None and not self._checkpoint.read(layer.name)._bias_type:
                missing[bias] = f"{name}.{bias}"
        return [*missing.values()]

    def _place_layers(self) -> list[LayerInfo]:
        """Returns those that must be dense: an embedding, a router, one that is rearranged or that no op takes."""
        names, unrunnable, dense = self._names, self._checkpoint._unrunnable, []
        for layer in (*self._checkpoint.layers, *unrunnable):
            key = f"{layer.name}.weight"
            if layer.expert is not None and (name := names.experts(key, f".{layer.expert}.")):
                _check_shape(names.modules[name], name, layer)
                self.layers.setdefault(name, []).append(layer)
            elif name := names.product(key):
                _check_shape(names.modules[name], name, layer)
                self.layers[name] = [layer]
                self.products.append(name)
            elif names.tensor(key) is not None:
                dense.append(layer)
            elif {*names.blocks(key).values()} == {True} and not names.is_ignored(key):
                self.dropped.append(layer.name)
        for name, layers in list(self.layers.items()):
            if any(layer in unrunnable for layer in layers) or _mixtures.is_partly_dense(names.modules[name], layers):
                dense += self.layers.pop(name)
        return dense

    def _weight_of(self, layer: LayerInfo) -> Tensor:
        if layer in self._checkpoint._unrunnable:
            weight = torch.empty(layer.n, layer.k, dtype=torch.float32, device="cpu")
            self._checkpoint._expand(layer, weight.data_ptr())
        else:
            weight = Linear.from_weights(self._checkpoint.read(layer.name), device=self._device).dequantize(self._dtype)
        weight = weight.to("cpu", self._dtype)
        if name := self._names.product(f"{layer.name}.weight"):
            module = self._names.modules[name]
            return weight.T.contiguous() if isinstance(module, Conv1D) else weight[: shape_of(module)[0]]
        return weight

    def _expand_layers(self, layers: list[LayerInfo]) -> None:
        self.expanded += [layer.name for layer in layers]
        names = {*self.expanded}
        for key in list(self._tensors):
            # bitsandbytes names its other tensors after the weight.
            name, _, end = key.rpartition(".weight." if ".weight." in key else ".")
            if name in names and end != "bias":
                del self._tensors[key]
        self._tensors.update({f"{layer.name}.weight": self._weight_of(layer) for layer in layers})

    def _needs_decoding(self, key: str) -> bool:
        """transformers would cast codes, and take them for weights. Masks and indices are no parameters."""
        stored, skipped = self._tensors[key], self._checkpoint.skipped
        is_narrow_float = stored.is_floating_point() and stored.element_size() == 1
        # The C library lists only what has two dimensions or more.
        is_skipped = key in skipped or key.removesuffix(".weight") in skipped or (is_narrow_float and stored.dim() == 1)
        if not is_skipped or (stored.is_floating_point() and not is_narrow_float):
            return False
        wanted = self._names.tensor(key)
        is_weight = is_narrow_float or isinstance(wanted, torch.nn.Parameter)
        return wanted is not None and wanted.is_floating_point() and is_weight

    def _place_scaled(self, block: Sequence[int]) -> None:
        stacks: dict[str, list[str]] = {}
        for key in [key for key in self._tensors if self._needs_decoding(key)]:
            name, wanted = self._names.experts(key, "."), self._names.tensor(key)
            if name and wanted is not None and wanted.dim() == 3:
                stacks.setdefault(name, []).append(key)
            else:
                self._tensors[key] = _scaled.take(self._tensors, key, block, None).dense(self._dtype)
                self.expanded.append(key)
        for name, keys in stacks.items():
            self._place_stacks(name, self._take_stacks(self._names.modules[name], keys, block))

    def _take_stacks(self, module: torch.nn.Module, keys: list[str], block: Sequence[int]) -> dict[str, Scaled]:
        """`keys` are the module's quantised stacks. A square one's order may show only in the other."""
        siblings = [f"{keys[0].rpartition('.')[0]}.{stack}" for stack in _mixtures.stack_names(module)]
        wanted = {key: self._names.tensor(key) for key in (*keys, *siblings) if key in self._tensors}
        shapes = {key: _mixtures.shape_of_stack(module, stack) for key, stack in wanted.items() if stack is not None}
        orders = {key: _scaled.order_of(self._tensors, key, *shape) for key, shape in shapes.items()}
        quantised, dense = [orders[key] for key in keys], [orders[key] for key in orders if key not in keys]
        parts = {}
        for key in keys:
            is_transposed = _scaled.is_stored_transposed(orders[key], quantised, dense, _mixtures.is_transposed(module))
            parts[key] = _scaled.take(self._tensors, key, block, (*shapes[key], is_transposed))
        return parts

    def _check_stack_bias(self, name: str, stack: str, bias: Tensor | None) -> None:
        wanted = getattr(self._names.modules[name], f"{stack}_bias", None)
        if wanted is not None and bias is None:
            self.missing.append(f"{name}.{stack}_bias")
        elif wanted is not None and bias is not None and bias.shape != wanted.shape:
            raise UnsupportedError(f"{name}.{stack}_bias is {[*bias.shape]}, but the config makes it {[*wanted.shape]}")

    def _place_stacks(self, name: str, parts: dict[str, Scaled]) -> None:
        module, specs = self._names.modules[name], [part.spec for part in parts.values()]
        if len(specs) == 2 and all(
            spec.experts == len(module.down_proj) and supports(spec, self._dtype, self._device) for spec in specs
        ):
            gate_up, down = sorted(parts, key=lambda key: key.endswith("down_proj"))
            self.stacks[name] = parts[gate_up], parts[down]
            for stack, part in zip(_mixtures.stack_names(module), self.stacks[name], strict=True):
                self._check_stack_bias(name, stack, part.bias)
            return
        for key, part in parts.items():
            dense = part.dense(self._dtype)
            self._tensors[key] = (dense.mT if _mixtures.is_transposed(module) else dense).contiguous()
            self.expanded.append(key)

    def _stack_dense_experts(self, block_name: str) -> None:
        """Quantisers part the stacks of some models, such as Llama 4, for which transformers does not join them."""
        name = self._names.experts(f"{block_name}.0.down_proj.weight", ".0.")
        if not name or name in self.layers:
            return
        module = self._names.modules[name]
        choices = [(stack, [stack]) for stack in _mixtures.stack_names(module)]
        if hasattr(module, "gate_up_proj"):
            choices.append(("gate_up_proj", ["gate_proj", "up_proj"]))
        for stack, parts in choices:
            for end, suffix in (("weight", ""), ("bias", "_bias")):
                keys = [f"{block_name}.{e}.{part}.{end}" for e in range(len(module.down_proj)) for part in parts]
                if all(key in self._tensors for key in keys) and not self._names.is_rearranged(keys[0]):
                    if len({self._tensors[key].shape for key in keys}) > 1:
                        raise UnsupportedError(f"the experts' parts of {block_name}.{stack}{suffix} differ in shape")
                    rows = torch.cat([self._tensors.pop(key) for key in keys]).unflatten(0, (len(module.down_proj), -1))
                    is_transposed = end == "weight" and _mixtures.is_transposed(module)
                    self._tensors[f"{block_name}.{stack}{suffix}"] = rows.mT.contiguous() if is_transposed else rows
