"""Experts, and their stages."""

import copy

import pytest
import torch
from support import DEVICE, assert_rounded_from, exact_source, needs_gpu, relative_error, signs

import qkiln.torch as qt

E, HIDDEN, INNER = 3, 136, 64
# The inner rows, the experts' results and their sum are each rounded to fp16, as may be the two weights.
TOLERANCE = 5 * 2**-11


def silu_gate(rows):
    gate, up = rows.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def make_experts(gate="silu", **changes):
    shapes = (E, 2 * INNER, HIDDEN), (E, HIDDEN, INNER), (E, 2 * INNER), (E, HIDDEN)
    gate_up, down, gate_up_bias, down_bias = (torch.randn(shape, dtype=torch.float16) / 8 for shape in shapes)
    return qt.Experts.from_dense(gate_up, down, gate_up_bias=gate_up_bias, down_bias=down_bias, gate=gate, **changes)


def make_call(*leading):
    ids = torch.randint(-1, E, (*leading, 2), device=DEVICE)
    return signs(*leading, HIDDEN), ids, torch.rand(ids.shape, device=DEVICE)


def reference(experts, x, ids, weights):
    first, second = experts.gate_up, experts.down
    inner = torch.einsum("...k,...jnk->...jn", x.double(), first.dequantize().double()[ids]) + first.bias[ids]
    rows = torch.einsum("...jk,...jnk->...jn", silu_gate(inner), second.dequantize().double()[ids]) + second.bias[ids]
    return (rows * (weights * (ids >= 0))[..., None]).sum(-2)


@pytest.mark.parametrize("gate", ["silu", silu_gate])
def test_the_layer(gate):
    experts, (x, ids, weights) = make_experts(gate), make_call(2, 2)
    y = experts(x, ids, weights)
    assert relative_error(y, reference(experts, x, ids, weights)) < TOLERANCE
    assert torch.equal(torch.compile(experts, fullgraph=True, backend="aot_eager")(x, ids, weights), y)
    reverse = torch.arange(E - 1, -1, -1, dtype=torch.int32, device=DEVICE)
    assert torch.equal(experts(x, torch.where(ids < 0, -1, E - 1 - ids).int(), weights, expert_map=reverse), y)
    assert experts(x[:0], ids[:0], weights[:0]).shape == (0, 2, HIDDEN)


@pytest.mark.parametrize("gate", ["silu", silu_gate])
def test_8_bit_activations(gate):
    experts, call = make_experts(gate, activation="int8", x_scales="token"), make_call(4)
    # x is exact in int8. The inner rows lose half a step of 1/127 of their largest, which is at most 8 times their RMS.
    assert relative_error(experts(*call), reference(experts, *call)) < 8 / 254


def test_it_survives_saving_and_copying():
    experts, other, call = make_experts(), make_experts(), make_call(4)
    other.load_state_dict(experts.state_dict())
    assert torch.equal(other(*call), experts(*call))
    assert torch.equal(copy.deepcopy(experts)(*call), experts(*call))


def test_rows_that_are_already_grouped():
    spec, packed, dense = qt.Spec(40, HIDDEN, experts=E), None, []
    for expert in range(E):
        source, matrix = exact_source(40, HIDDEN)
        packed = qt.pack(source, spec, out=packed, expert=expert)
        dense.append(matrix)
    x, dense = signs(E, 2, HIDDEN), torch.stack(dense)
    batched = x.double() @ dense.mT
    assert_rounded_from(qt.matmul(x, packed, spec), batched)
    counts = torch.tensor([2, 0, 1], dtype=torch.int32, device=DEVICE)
    out = qt.matmul(x, packed, spec, counts=counts, out=x.new_zeros(E, 2, 40))
    assert_rounded_from(out, batched * (torch.arange(2, device=DEVICE) < counts[:, None])[..., None])
    offsets, rows = torch.tensor([0, 1, 1, 6], dtype=torch.int32, device=DEVICE), x.flatten(0, 1).double()
    expected = torch.cat([rows[:1] @ dense[0].T, rows[1:] @ dense[2].T])
    assert_rounded_from(qt.matmul(x.flatten(0, 1), packed, spec, offsets=offsets), expected)
    with pytest.raises(ValueError, match=r"offsets has shape \[3\], but must have \[4\]"):
        qt.matmul(x, packed, spec, offsets=counts)


def test_bad_routing_says_what_was_expected():
    experts, (x, ids, weights) = make_experts(), make_call(4)
    with pytest.raises(ValueError, match=r"ids has shape \[3, 2\], but must have \[4\] and then top_k"):
        experts(x, ids[1:], weights)
    with pytest.raises(TypeError, match=r"ids is torch\.float32"):
        experts(x, ids.float(), weights)
    with pytest.raises(ValueError, match=r"weights has shape \[4, 1\]"):
        experts(x, ids, weights[:, :1])
    with pytest.raises(RuntimeError, match="weights requires a gradient"):
        experts(x, ids, weights.requires_grad_())


@needs_gpu
@pytest.mark.parametrize("gate", ["silu", silu_gate])
def test_one_graph_serves_any_routing(gate):
    experts, call, graph = make_experts(gate), make_call(4), torch.cuda.CUDAGraph()
    experts(*call)
    with torch.cuda.graph(graph):
        y = experts(*call)
    for old, new in zip(call, make_call(4), strict=True):
        old.copy_(new)
    graph.replay()
    assert relative_error(y, reference(experts, *call)) < TOLERANCE
