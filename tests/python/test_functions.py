"""pack and matmul."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import DEVICE, ELSEWHERE, assert_rounded_from, exact_linear, exact_source, needs_gpu, signs, words
from torch._inductor.utils import run_and_get_code
from torch.fx.experimental.proxy_tensor import make_fx

import qkiln
import qkiln.torch as qt

N, K = 72, 264
SPEC = qt.Spec(N, K)


@pytest.fixture
def weights():
    source, dense = exact_source(N, K)
    return qt.pack(source, SPEC), dense


VIEWS = {
    "vector": lambda dtype: signs(K, dtype=dtype),
    "batched": lambda dtype: signs(2, 1, 3, K, dtype=dtype),
    "empty": lambda dtype: signs(2, 0, K, dtype=dtype),
    "strided": lambda dtype: signs(2, 2, K + 8, dtype=dtype)[..., 8:],
    "odd_stride": lambda dtype: signs(3, K + 1, dtype=dtype)[:, :K],
    "misaligned": lambda dtype: signs(K + 1, dtype=dtype)[1:],
    "transposed": lambda dtype: signs(K, 3, dtype=dtype).T,
    "permuted": lambda dtype: signs(3, 2, K, dtype=dtype).transpose(0, 1),
    "expanded": lambda dtype: signs(1, K, dtype=dtype).expand(3, K),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_any_view_of_x_with_one_packed_buffer(weights, dtype):
    packed, dense = weights
    for view in VIEWS.values():
        x = view(dtype)
        y = qt.matmul(x, packed, SPEC)
        assert y.dtype == dtype
        assert_rounded_from(y, x.double() @ dense.T)


def test_out_may_be_any_view_and_the_residual(weights):
    packed, dense = weights
    x, bias = signs(3, K), signs(2 * N, dtype=torch.float32)[::2]
    for view in (lambda whole: whole[:3, 1 : N + 1], lambda whole: whole.T[:3, :N]):
        whole = signs(80, 80)
        expected = whole.double()
        view(expected).add_(2 * x.double() @ dense.T + bias)
        out = view(whole)
        assert qt.matmul(x, packed, SPEC, bias, out=out, residual=out, scalar=2) is out
        assert_rounded_from(whole, expected)


def test_out_may_overlap_x(weights):
    packed, dense = weights
    x = signs(3, K)
    expected = x.double() @ dense.T
    assert_rounded_from(qt.matmul(x, packed, SPEC, out=x[:, :N], overlap=False), expected)


@pytest.mark.parametrize("backend", ["default", "mma"])
def test_gptq_with_act_order(backend):
    codes, zeros = torch.randint(16, (N, 256), device=DEVICE), torch.randint(1, 16, (N, 2), device=DEVICE)
    scales, g_idx = (2.0 ** torch.randint(-3, 0, (N, 2), device=DEVICE)).half(), torch.randperm(256) // 128
    source = qt.Source(words(codes.T, 0), scales.T, words(zeros.T - 1, 1), layout="gptq", g_idx=g_idx.to(DEVICE))
    spec, x = qt.Spec(N, 256, zeros="int", act_order=True, backend=backend), signs(2, 256)
    dense = ((codes - zeros[:, g_idx]) * scales[:, g_idx]).double()
    packed = qt.pack(source, spec)
    assert_rounded_from(qt.matmul(x, packed, spec), x.double() @ dense.T)
    assert_rounded_from(qt.dequantize(packed, spec), dense)
    with pytest.raises(ValueError, match="must have act_order=True"):
        qt.pack(source, spec.replace(act_order=False))
    saved = qt.Linear(spec)
    saved.load_state_dict(qt.Linear.from_tensors(source, spec).state_dict())
    assert_rounded_from(saved(x), x.double() @ dense.T)


def test_8_bit_activations():
    layer, reference = exact_linear(bias=False, activation="int8", x_scales="token")
    x = signs(2, 2, K) * 127 / 64
    codes, scales = qt.quantize_x(x, layer.spec)
    assert torch.equal(codes, (x * 64).to(torch.int8))
    torch.testing.assert_close(scales, torch.full((2, 2), 1 / 64, device=DEVICE))
    y = qt.matmul(codes.contiguous(), layer.packed, layer.spec, x_scales=scales[..., None])
    torch.testing.assert_close(y, reference(x).half())
    assert torch.equal(layer(x), y)
    with pytest.raises(ValueError, match=r"x_scales is None.*float32 \[2, 2\]"):
        qt.matmul(codes, layer.packed, layer.spec)


def test_supports():
    assert qt.supports(SPEC)
    assert qt.supports(SPEC, torch.bfloat16, "sm_80")
    assert not qt.supports(SPEC, torch.float32)
    assert not qt.supports(SPEC.replace(k=100))
    assert not qt.supports(SPEC.replace(backend="wgmma"), device="sm_80")
    with pytest.raises(qkiln.UnsupportedError, match="group_size is 24"):
        qt.packed_size(SPEC.replace(group_size=24))


def test_bad_arguments_say_what_was_expected(weights):
    packed, x = weights[0], signs(2, K)
    cases = [
        ({"x": x.to(ELSEWHERE)}, ValueError, "x is on .*must be on a CUDA device"),
        ({"x": x.float()}, TypeError, "x is torch.float32, but must be torch.float16 or torch.bfloat16"),
        ({"x": x[:, 8:]}, ValueError, f"last dimension must be {K}"),
        ({"x": x[0, 0]}, ValueError, f"last dimension must be {K}"),
        ({"x": [1.0]}, TypeError, "must be two tensors"),
        ({"x": x.clone().requires_grad_()}, RuntimeError, "x requires a gradient"),
        ({"packed": packed[16:]}, ValueError, f"must be the {packed.numel()} contiguous bytes"),
        ({"packed": packed.to(ELSEWHERE)}, ValueError, f"packed is on .*must be on {DEVICE}"),
        ({"bias": signs(N + 1)}, ValueError, rf"bias has shape .*must have \[{N}\]"),
        ({"bias": signs(N).double()}, TypeError, "bias is torch.float64"),
        ({"bias": signs(N).requires_grad_()}, RuntimeError, "bias requires a gradient"),
        ({"out": signs(1, N)}, ValueError, rf"out has shape .*must have \[2, {N}\]"),
        ({"out": signs(2, N).to(ELSEWHERE)}, ValueError, "out is on"),
        ({"out_dtype": torch.int8}, TypeError, "the output is torch.int8"),
        ({"residual": signs(2, N).float()}, TypeError, "residual is torch.float32, but must be torch.float16"),
        ({"x_scales": signs(2).float()}, ValueError, "x_scales was given"),
        ({"counts": signs(2).int()}, ValueError, "need a spec with experts"),
    ]
    for changes, kind, message in cases:
        with pytest.raises(kind, match=message):
            qt.matmul(**{"x": x, "packed": packed, "spec": SPEC} | changes)
    with torch.no_grad():
        assert_rounded_from(qt.matmul(x.clone().requires_grad_(), packed, SPEC), x.double() @ weights[1].T)


def test_bad_sources_say_what_was_expected():
    source, _ = exact_source(N, K)
    cases = [
        ({"codes": source.codes[1:]}, ValueError, rf"must be torch.uint8 \[{N}, {K}\]"),
        ({"codes": source.codes.T}, ValueError, rf"must be torch.uint8 \[{N}, {K}\]"),
        ({"codes": source.codes.to(ELSEWHERE)}, ValueError, "must be on a CUDA device"),
        ({"scales": None}, ValueError, "scales is None"),
        ({"scales": source.scales.bfloat16()}, TypeError, "change the spec's scale_type"),
        ({"scales": source.scales.to(ELSEWHERE)}, ValueError, "scales is on"),
        ({"zeros": source.scales}, ValueError, "zeros was given"),
        ({"layout": "marlin"}, ValueError, "must be one of plain, gptq"),
    ]
    for changes, kind, message in cases:
        with pytest.raises(kind, match=message):
            qt.pack(qt.Source(**vars(source) | changes), SPEC)
    for function in (qt.pack, qt.unpack, qt.dequantize):
        with pytest.raises(TypeError, match="is a Spec, but must be a"):
            function(SPEC, source)


def test_a_thread_that_has_not_used_cuda(weights):
    x, out = signs(2, K), signs(2, N)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(qt.matmul, x, weights[0], SPEC, out=out).result()
    assert_rounded_from(out, x.double() @ weights[1].T)


def test_tracing_sees_the_op(weights):
    packed, dense = weights
    graph = make_fx(lambda x: qt.matmul(x, packed, SPEC))(signs(2, K))
    x = signs(2, K)
    assert_rounded_from(graph(x), x.double() @ dense.T)
    arguments = signs(2, N), x, packed, SPEC.key, None, None, None, 1.0, True, None, None, False
    torch.library.opcheck(torch.ops.qkiln.matmul.default, arguments, test_utils=("test_schema", "test_faketensor"))


def test_compile_needs_one_graph_for_every_layer_and_size():
    @torch.compile(fullgraph=True, dynamic=True)
    def step(layer, x, out):
        layer(x, out=out, residual=out)
        return layer(x)

    layers = [exact_linear(), exact_linear()]
    _, (code,) = run_and_get_code(step, layers[0][0], signs(2, K), signs(2, N))
    assert code.count("torch.ops.qkiln.matmul.default(") == 2
    assert "async_compile.cpp" not in code and "async_compile.triton" not in code, "nothing should be copied"
    with torch.compiler.set_stance("fail_on_recompile"):
        for tokens, (layer, reference) in enumerate(layers, 3):
            x, out = signs(tokens, K), signs(tokens, N)
            before = out.clone()
            assert_rounded_from(step(layer, x, out), reference(x))
            assert_rounded_from(out, reference(x) + before)


@needs_gpu
@pytest.mark.parametrize("backend", ["default", "mma"])
def test_a_graph_follows_new_input_and_new_weights(backend):
    layer, _ = exact_linear(bias=False, backend=backend)
    x, graph = signs(4, K), torch.cuda.CUDAGraph()
    qt.prepare(layer, 4)
    with torch.cuda.graph(graph):
        y = layer(x)
    source, dense = exact_source(N, K)
    layer.assign(source)
    x.copy_(signs(4, K))
    graph.replay()
    assert_rounded_from(y, x.double() @ dense.T)


@needs_gpu
def test_compile_with_its_own_graphs():
    layer, reference = exact_linear()
    step = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = signs(4, K)
        assert_rounded_from(step(x), reference(x))


@needs_gpu
def test_the_current_stream_orders_the_launch():
    layer, reference = exact_linear()
    x, late, stream = signs(4, K), signs(4, K), torch.cuda.Stream()
    layer(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        y = layer(x.copy_(late))
    stream.synchronize()
    assert_rounded_from(y, reference(late))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_current():
    layer, reference = exact_linear()
    x = signs(4, K)
    assert_rounded_from(layer.to("cuda:1")(x.to("cuda:1")).to(DEVICE), reference(x))
    assert torch.cuda.current_device() == 0
