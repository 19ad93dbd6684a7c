"""Linear, and what it survives."""

import copy
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import DEVICE, assert_rounded_from, error_bound, exact_linear, needs_gpu, relative_error, signs

import qkiln
import qkiln.torch as qt


def saved_and_loaded(thing):
    file = io.BytesIO()
    torch.save(thing, file)
    file.seek(0)
    return torch.load(file, weights_only=isinstance(thing, dict)), file.getvalue()


# Each with half the widest step between its values, over the largest weight.
@pytest.mark.parametrize(
    ("name", "changes", "step"),
    [
        ("uint3", {"zeros": "int"}, 1 / 7),
        ("nf4", {}, 0.16),
        ("nvfp4", {}, 1 / 5),
        ("q4_k", {}, 1 / 13),
        ("fp8-block", {}, 1 / 16),
    ],
)
def test_formats_from_dense_and_through_a_state_dict(name, changes, step):
    dense = torch.nn.Linear(256, 40, dtype=torch.float16)
    layer = qt.Linear.from_dense(dense, name, **changes)
    assert (layer.dequantize().cpu() - dense.weight).abs().max() <= 1.01 * step * dense.weight.abs().max()
    state, _ = saved_and_loaded(layer.state_dict())
    assert state["codes"].shape == (40, 256 * layer.spec.bits // 8)
    twin = qt.Linear(layer.spec, bias=True)
    twin.load_state_dict({key: tensor.cpu() for key, tensor in state.items()})
    assert torch.equal(twin.dequantize(), layer.dequantize())
    assert torch.equal(twin.bias.cpu(), dense.bias)


VECTORS = Path(os.environ.get("QKILN_VECTORS", "no-vectors"))


@pytest.mark.parametrize("folder", sorted(VECTORS.glob("*-*")), ids=lambda folder: folder.name)
def test_real_layers_survive_a_state_dict(folder, tmp_path):
    path, expected = next(folder.glob("*.gguf"), folder), tmp_path / "expected.safetensors"
    checkpoint = qkiln.Checkpoint(path)
    name = checkpoint.layers[0].name
    layer = qt.Linear.from_weights(checkpoint.read(name))
    subprocess.run([sys.executable, "-m", "qkiln", "dequant", path, "--layer", name, "-o", expected], check=True)
    assert torch.equal(saved_and_loaded(layer)[0].dequantize().cpu(), load_file(expected)["weight"])


def test_a_new_layer_is_zeros_and_can_be_saved():
    layer, _ = saved_and_loaded(qt.Linear(qt.Spec(72, 256, zeros="int", act_order=True)))
    assert not layer.dequantize().any()


def test_tables_and_two_level_scales_are_saved():
    spec = qt.Spec(40, 256, "lut4", 64, scale_type="lut8")
    tables = {"table": torch.linspace(-1, 1, 16), "scale_table": torch.linspace(-1, 1, 256)}
    source = qt.Source(
        torch.randint(16, (40, 256), dtype=torch.uint8),
        torch.randint(256, (40, 4), dtype=torch.uint8),
        super_scales=torch.tensor([0.5]),
        scale_offset=0.75,
        **tables,
    )
    scales = tables["scale_table"][source.scales.long()] * 0.5 + 0.75
    twin = qt.Linear(spec)
    twin.load_state_dict(qt.Linear.from_tensors(source, spec).state_dict())
    torch.testing.assert_close(
        twin.dequantize().cpu(), tables["table"][source.codes.long()] * scales.repeat_interleave(64, 1)
    )


def test_a_random_product_is_within_the_bound():
    layer = qt.Linear.from_dense(torch.randn(72, 264, dtype=torch.bfloat16))
    x = torch.randn(3, 264, dtype=torch.bfloat16, device=DEVICE)
    y, dense = layer(x), layer.dequantize(torch.float32)
    assert (layer.spec.scale_type, layer.in_features, layer.out_features) == ("bf16", 264, 72)
    assert ((y - x.double() @ dense.double().T).abs() <= error_bound(x, dense, y)).all()


def test_a_gate():
    layer, reference = exact_linear(gate="silu")
    x = signs(3, 264)
    gate, up = reference(x).chunk(2, -1)
    assert relative_error(layer(x), torch.nn.functional.silu(gate) * up) < 2**-11


def test_copies_are_independent_and_never_store_the_packed_bytes():
    layer, reference = exact_linear()
    model, x = torch.nn.Sequential(layer), signs(3, 264)
    pickled, file = saved_and_loaded(model)
    state, state_file = saved_and_loaded(model.state_dict())
    assert sorted(state) == ["0.bias", "0.codes", "0.format", "0.scales"]
    assert bytes(layer.packed[:64].tolist()) not in file + state_file
    copied, address = copy.deepcopy(model), layer.packed.data_ptr()
    layer.load_state_dict(exact_linear()[0].state_dict())
    assert not torch.equal(model(x), copied(x))
    model.load_state_dict(state)
    assert layer.packed.data_ptr() == address
    for twin in (model, pickled, copied):
        assert_rounded_from(twin(x), reference(x))


def test_a_state_dict_of_another_format_is_refused():
    state = exact_linear()[0].state_dict()
    with pytest.raises(RuntimeError, match=r"saved weights are.*uint4.*module holds.*nf4"):
        qt.Linear(qt.Spec(72, 264, "nf4"), bias=True).load_state_dict(state)
    del state["scales"]
    with pytest.raises(RuntimeError, match=r'(?s)Missing.*"scales".*Unexpected.*"bias"'):
        qt.Linear(qt.Spec(72, 264)).load_state_dict(state)


def test_a_cast_changes_only_the_activations():
    layer, reference = exact_linear()
    x = signs(3, 264, dtype=torch.bfloat16)
    assert layer.bfloat16().dtype == layer.weight.dtype == torch.bfloat16
    assert_rounded_from(layer(x), reference(x))


def test_prepare_leaves_nothing_for_a_call():
    layer, _ = exact_linear(group_size=128, zeros=7)
    qt.prepare(torch.nn.Sequential(layer), 8)
    before = qt.context().counter("late_loads")
    layer(signs(8, 264))
    assert qt.context().counter("late_loads") == before


@needs_gpu
def test_to_the_cpu_and_back():
    layer, reference = exact_linear()
    x, twin = signs(3, 264), qt.Linear(layer.spec, bias=True).cpu()
    state = layer.cpu().state_dict()
    assert {tensor.device.type for tensor in state.values()} == {"cpu"}
    with pytest.raises(ValueError, match="packed is on cpu"):
        layer(x)
    twin.load_state_dict(state)
    for module in (layer, twin):
        assert_rounded_from(module.to(DEVICE)(x), reference(x))
