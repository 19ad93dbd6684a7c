"""Decodes with a Llama-3-8B-shaped model in bf16, with qkiln, and with PyTorch's int4 kernel.

All three run the same code on the same random weights, under torch.compile and a CUDA graph. The embedding and the
head stay bf16, and the key-value cache is a full ring. It also measures the peak memory of qkiln.load, and the host's
time for an eager call. The parts get ready side by side, in about 70 GB of GPU memory, and are then timed in turn.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import struct
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import qkiln
import qkiln.torch as qt

HIDDEN, INNER, HEADS, KV_HEADS, HEAD, VOCABULARY, GROUP = 4096, 14336, 32, 8, 128, 128256, 128
DTYPE = torch.bfloat16
EAGER_ROUNDS = 21

# A part gets ready, and returns the function that measures it.
Measure = Callable[[], dict[str, Any]]


class TorchInt4(nn.Module):
    def __init__(self, codes: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.packed = nn.Buffer(torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8))
        self.scales_and_zeros = nn.Buffer(torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return torch._weight_int4pack_mm(x, self.packed, GROUP, self.scales_and_zeros)


def random_linear(variant: str, n: int, k: int) -> nn.Module:
    codes = torch.randint(1, 16, (n, k), dtype=torch.uint8)
    scales = ((torch.rand(n, k // GROUP) + 0.5) / (9 * k**0.5)).to(DTYPE)
    if variant == "qkiln":
        return qt.Linear.from_tensors(qt.Source(codes, scales), qt.Spec(n, k, scale_type="bf16"), dtype=DTYPE)
    if variant == "int4":
        return TorchInt4(codes, scales)
    dense = nn.Linear(k, n, bias=False, device="meta")
    dense.weight = nn.Parameter((codes.to(DTYPE) - 8) * scales.repeat_interleave(GROUP, 1), requires_grad=False)
    return dense


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype) * weight


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return (x * angles[0] + torch.cat([-second, first], -1) * angles[1]).to(x.dtype)


class Block(nn.Module):
    def __init__(self, variant: str, batch: int, context: int) -> None:
        super().__init__()
        self.qkv = random_linear(variant, (HEADS + 2 * KV_HEADS) * HEAD, HIDDEN)
        self.o = random_linear(variant, HIDDEN, HIDDEN)
        self.gate_up = random_linear(variant, 2 * INNER, HIDDEN)
        self.down = random_linear(variant, HIDDEN, INNER)
        self.norms = nn.Buffer(torch.ones(2, HIDDEN, dtype=DTYPE))
        self.keys, self.values = (nn.Buffer(torch.randn(batch, KV_HEADS, context, HEAD, dtype=DTYPE)) for _ in "kv")

    def forward(self, stream: Tensor, update: Tensor, angles: Tensor, slot: Tensor) -> tuple[Tensor, Tensor]:
        """The last block's update joins the residual stream here, so that the sum fuses with the norm."""
        stream = stream + update
        heads = self.qkv(rms_norm(stream, self.norms[0])).view(len(stream), -1, 1, HEAD)
        q, k, v = heads.split([HEADS, KV_HEADS, KV_HEADS], 1)
        self.keys.index_copy_(2, slot, rotate(k, angles))
        self.values.index_copy_(2, slot, v)
        queries = rotate(q, angles).view(len(stream), KV_HEADS, -1, HEAD)
        stream = stream + self.o(functional.scaled_dot_product_attention(queries, self.keys, self.values).flatten(1))
        gate, up = self.gate_up(rms_norm(stream, self.norms[1])).chunk(2, -1)
        return stream, self.down(functional.silu(gate) * up)


class Model:
    def __init__(self, variant: str, batch: int, options: argparse.Namespace) -> None:
        self.embedding, self.head = (torch.randn(VOCABULARY, HIDDEN, dtype=DTYPE) for _ in range(2))
        self.blocks = [Block(variant, batch, options.context) for _ in range(options.layers)]
        self.norm, self.no_update = torch.ones(HIDDEN, dtype=DTYPE), torch.zeros(batch, HIDDEN, dtype=DTYPE)
        angles = torch.arange(8192).outer(500000 ** (-torch.arange(0, HEAD, 2) / HEAD)).repeat(1, 2)
        self.angles, self.context = torch.stack([angles.cos(), angles.sin()], 1), options.context
        self.tokens, self.position = torch.randint(VOCABULARY, (batch,)), torch.tensor([options.context])
        # Weights are inputs of the compiled code, so every block shares it.
        self.run_block = torch.compile(Block.forward, fullgraph=True, dynamic=False)

    def step(self) -> Tensor:
        """Decodes one token for each sequence, greedily, and returns the logits."""
        stream, update = self.embedding[self.tokens], self.no_update
        angles, slot = self.angles[self.position][0], self.position % self.context
        for block in self.blocks:
            stream, update = self.run_block(block, stream, update, angles, slot)
        logits = functional.linear(functional.rms_norm(stream + update, (HIDDEN,), self.norm, 1e-5), self.head)
        torch.argmax(logits, -1, out=self.tokens)
        self.position += 1
        return logits


def kernel_times(graph: torch.cuda.CUDAGraph) -> str:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    rows = sorted(profile.key_averages(), key=lambda row: -row.device_time_total)
    return "\n".join(f"{row.device_time_total:9.1f} us {row.count:4} x {row.key[:110]}" for row in rows[:20])


def decoding(variant: str, batch: int, options: argparse.Namespace) -> Measure:
    torch.manual_seed(1)
    with torch.device("cuda"):
        model = Model(variant, batch, options)
    torch.cuda.empty_cache()
    logits = model.step()[0, :4096].tolist()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model.step()

    def measure() -> dict[str, Any]:
        times = []
        for _ in range(6):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(options.steps):
                graph.replay()
            model.tokens.tolist()
            times.append((time.perf_counter() - start) / options.steps)
        if variant in options.profile:
            print(f"{variant} at batch {batch}:\n{kernel_times(graph)}", file=sys.stderr, flush=True)
        read = model.head.nbytes + sum(t.nbytes for b in model.blocks for t in (*b.parameters(), *b.buffers()))
        return {"seconds": statistics.median(times[1:]), "logits": logits, "bytes": read}

    return measure


def eager_calls() -> Measure:
    with torch.device("cuda"):
        x, dense = torch.randn(1, HIDDEN, dtype=DTYPE), random_linear("bf16", 1024, HIDDEN)
        layer: Any = random_linear("qkiln", 1024, HIDDEN)
    weight: Any = dense.weight
    passed = torch.cuda.Event()
    calls: dict[str, Callable[[], object]] = {
        "functional.linear": partial(functional.linear, x, weight),
        "qkiln.torch.matmul": partial(qt.matmul, x, layer.packed, layer.spec),
        "nn.Linear": partial(dense, x),
        "qkiln.torch.Linear": partial(layer, x),
        # The least that a launch costs on this host.
        "torch.neg": partial(torch.neg, x),
    }

    def seconds_of(call: Callable[[], object]) -> float | None:
        """The calls queue behind a kernel that spins for some 5 ms. If that outlasts them, none waited for the GPU."""
        torch.cuda.synchronize()
        torch.cuda._sleep(10_000_000)
        passed.record()
        start = time.perf_counter()
        for _ in range(50):
            call()
        seconds = (time.perf_counter() - start) / 50
        return None if passed.query() else seconds

    def measure() -> dict[str, Any]:
        rounds = [{name: seconds_of(call) for name, call in calls.items()} for _ in range(EAGER_ROUNDS)]
        return {name: [times[name] for times in rounds if times[name]] for name in calls}

    for call in calls.values():
        call()
    return measure


def write_checkpoint(folder: Path, layers: int) -> None:
    """GPTQ. Its bytes are one random block over and over, as memory does not depend on their values."""
    shapes = {"self_attn.q": (HIDDEN, HIDDEN), "self_attn.o": (HIDDEN, HIDDEN), "mlp.down": (HIDDEN, INNER)}
    shapes |= {f"self_attn.{name}": (KV_HEADS * HEAD, HIDDEN) for name in "kv"}
    shapes |= {f"mlp.{name}": (INNER, HIDDEN) for name in ("gate", "up")}
    tensors: dict[str, tuple[int, ...]] = {"model.norm.weight": (HIDDEN,)}
    tensors |= dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), (VOCABULARY, HIDDEN))
    for block in (f"model.layers.{index}" for index in range(layers)):
        tensors |= {f"{block}.{name}_layernorm.weight": (HIDDEN,) for name in ("input", "post_attention")}
        for name, (n, k) in shapes.items():
            parts = {"qweight": (k // 8, n), "qzeros": (k // GROUP, n // 8), "scales": (k // GROUP, n)}
            tensors |= {f"{block}.{name}_proj.{part}": shape for part, shape in parts.items()}
    header, end = {}, 0
    for name, shape in tensors.items():
        dtype, size = ("I32", 4) if name.endswith(("qweight", "qzeros")) else ("BF16", 2)
        start, end = end, end + size * torch.Size(shape).numel()
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text, block_of_bytes = json.dumps(header).encode().ljust(1 << 20), os.urandom(1 << 24)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, end, len(block_of_bytes)):
            file.write(block_of_bytes[: end - start])
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "bfloat16"}
    sizes = {"hidden_size": HIDDEN, "intermediate_size": INNER, "vocab_size": VOCABULARY, "num_hidden_layers": layers}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    settings = {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": False}}
    (folder / "config.json").write_text(json.dumps({**config, **sizes, **heads, **settings}))


def loading(options: argparse.Namespace) -> Measure:
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder), options.layers)
        load, start = qkiln.load, time.perf_counter()
        model = load(folder, max_tokens=16, progress=False)
        torch.cuda.synchronize()
    result = {
        "seconds": time.perf_counter() - start,
        "packed": sum(module.packed.nbytes for module in model.modules() if isinstance(module, qt.Linear)),
        "dense": sum(parameter.nbytes for parameter in model.parameters()),
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
    }
    del model
    torch.cuda.empty_cache()
    return lambda: result


def serve(get_ready: Callable[[], Measure], pipe: Connection) -> None:
    """A part's process. It says when it is ready, waits for its turn, and sends its result; None if it fails."""
    try:
        torch.set_grad_enabled(False)
        measure = get_ready()
        torch.cuda.synchronize()
        pipe.send(True)
        pipe.recv()
        pipe.send(measure())
    except Exception:
        traceback.print_exc()


def answer(pipe: Connection, deadline: float) -> Any:
    try:
        return pipe.recv() if pipe.poll(max(deadline - time.monotonic(), 0)) else None
    except (EOFError, ConnectionError):
        return None


def run_parts(parts: dict[str, Callable[[], Measure]], options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    forks, pipes, processes, start = multiprocessing.get_context("fork"), {}, {}, time.monotonic()
    for name, part in parts.items():
        pipes[name], theirs = forks.Pipe()
        processes[name] = forks.Process(target=serve, args=(part, theirs))
        processes[name].start()
        theirs.close()
    ready = [name for name in parts if answer(pipes[name], start + options.timeout)]
    print(f"{len(ready)} of {len(parts)} parts were ready after {time.monotonic() - start:.0f} s", file=sys.stderr)
    for name in parts.keys() - ready:
        processes[name].kill()
    if options.pause:
        sys.stdin.readline()
    results = {}
    for name in ready:
        pipes[name].send(True)
        results[name] = answer(pipes[name], time.monotonic() + options.timeout)
    for process in processes.values():
        process.kill()
    return {name: result for name, result in results.items() if result}


def report_decoding(results: dict[str, dict[str, Any]], batch: int) -> None:
    dense = results.get(f"bf16-{batch}")
    for variant in ("bf16", "int4", "qkiln"):
        if result := results.get(f"{variant}-{batch}"):
            seconds = result["seconds"]
            line = f"batch {batch:2} {variant:5} {1e3 * seconds:7.3f} ms {batch / seconds:6.0f} tokens/s"
            line += f" {result['bytes'] / seconds / 1e9:5.0f} GB/s"
            if dense:
                ours, theirs = torch.tensor(result["logits"]), torch.tensor(dense["logits"])
                line += f" {dense['seconds'] / seconds:6.3f} x bf16"
                line += f"; first logits within {(ours - theirs).norm() / theirs.norm():.1%} of its"
            print(line)


def report_costs(results: dict[str, dict[str, Any]]) -> None:
    for name, times in results.get("eager", {}).items():
        if not times or not (theirs := results["eager"]["functional.linear"]):
            print(f"eager {name:19} not measured, as the host may have waited for the GPU in every round")
            continue
        # A busy host parts the median from the least.
        median = statistics.median(times)
        line = f"eager {name:19} median {1e6 * median:5.1f} us {median / statistics.median(theirs):5.2f} x"
        line += f", least {1e6 * min(times):5.1f} us {min(times) / min(theirs):5.2f} x"
        print(f"{line}; {len(times)} of {EAGER_ROUNDS} rounds count")
    if load := results.get("load"):
        packed, dense = load["packed"], load["dense"]
        print(f"load: {packed / 1e9:.3f} GB packed and {dense / 1e9:.3f} GB dense, in {load['seconds']:.1f} s")
        for kind in ("allocated", "reserved"):
            peak = load[kind]
            ratios = f"{peak / (packed + dense):.3f} x both, {peak / packed:.3f} x packed"
            ratios += f"; less the dense, {(peak - dense) / packed:.3f} x packed"
            print(f"load: peak {kind} {peak / 1e9:.3f} GB, {ratios}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("parts", nargs="*", help="some of bf16-1, int4-1, qkiln-1, the same with -16, eager and load")
    parser.add_argument("--layers", type=int, default=32, help="decoder blocks")
    parser.add_argument("--context", type=int, default=256, help="tokens that each sequence attends to")
    parser.add_argument("--steps", type=int, default=10, help="in each of five timed runs, of which the median counts")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for the parts to get ready")
    parser.add_argument("--pause", action="store_true", help="wait for a line of standard input before timing")
    parser.add_argument("--profile", action="append", default=[], help="bf16, int4 or qkiln: list its slowest kernels")
    options = parser.parse_args()
    parts: dict[str, Callable[[], Measure]] = {"load": partial(loading, options)}
    parts |= {f"{v}-{b}": partial(decoding, v, b, options) for b in (1, 16) for v in ("bf16", "int4", "qkiln")}
    # Last, when whatever ran before the pause has had time to end.
    parts["eager"] = eager_calls
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"unknown parts: {', '.join(unknown)}")
    parts = {name: parts[name] for name in options.parts or parts}
    # The parts are already side by side, and each has only a few kernels.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    results = run_parts(parts, options)
    for batch in (1, 16):
        report_decoding(results, batch)
    report_costs(results)
    if failed := parts.keys() - results.keys():
        sys.exit(f"these parts failed or timed out: {', '.join(sorted(failed))}")


if __name__ == "__main__":
    main()
