"""The model that real_model.py writes, which QKILN_REAL_MODEL names. It may be cut to fewer layers and tokens."""

import os
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import DEVICE, relative_error

import qkiln

FOLDER = Path(os.environ.get("QKILN_REAL_MODEL", ""))
pytestmark = pytest.mark.skipif("QKILN_REAL_MODEL" not in os.environ, reason="QKILN_REAL_MODEL is not set")


def nibbles(words, dim):
    return torch.stack([words >> shift & 15 for shift in range(0, 32, 4)], dim + 1).flatten(dim, dim + 1)


def dense_model(dtype):
    """Expands the checkpoint without qkiln."""
    tensors = load_file(FOLDER / "model.safetensors")
    for name in [name.removesuffix("_packed") for name in tensors if name.endswith("_packed")]:
        codes, zeros, scales, _ = (tensors.pop(f"{name}_{end}") for end in ("packed", "zero_point", "scale", "shape"))
        groups = nibbles(codes, 1).unflatten(1, (scales.shape[1], -1)) - nibbles(zeros, 0)[..., None]
        tensors[name] = (groups * scales[..., None].float()).flatten(1)
    config = transformers.AutoConfig.from_pretrained(FOLDER)
    del config.quantization_config
    model = transformers.LlamaForCausalLM.from_pretrained(None, config=config, state_dict=tensors, dtype=dtype)
    return model.to(DEVICE).requires_grad_(False)


@pytest.fixture(scope="module")
def model():
    return qkiln.load(FOLDER, max_tokens=8)


def test_logits_are_as_close_as_two_dense_runs(model):
    ids = torch.tensor([[504, 3575, 282, 260, 905, 314, 253, 1528]], device=DEVICE)
    ours, half, exact = (one(ids).logits for one in (model, dense_model(torch.float16), dense_model(torch.float32)))
    errors = [relative_error(*pair) for pair in ((ours, exact), (ours, half), (half, exact))]
    print(
        f"\n{model.config.num_hidden_layers} layers on {qkiln.torch.context().target}; relative errors of the logits:"
    )
    print("qkiln to fp32 {:.2e}, qkiln to fp16 {:.2e}, fp16 to fp32 {:.2e}".format(*errors))
    assert max(errors[:2]) <= 2 * errors[2]


def test_it_generates_what_the_dense_model_does(model):
    has_words = (FOLDER / "tokenizer.json").exists()
    tokenizer = transformers.AutoTokenizer.from_pretrained(FOLDER) if has_words else None
    prompt = tokenizer.encode("The capital of France is") if has_words else [504, 3575, 282, 260]
    options = {"inputs": torch.tensor([prompt], device=DEVICE), "max_new_tokens": 4, "do_sample": False}
    tokens = model.generate(**options)[0]
    assert torch.equal(tokens, dense_model(torch.float32).generate(**options)[0])
    if has_words:
        print(f"\n{tokenizer.decode(tokens)!r}")
