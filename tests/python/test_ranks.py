"""Two processes on one device, joined by gloo."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from checkpoints import gptq
from safetensors.torch import save_file


def test_two_ranks_give_the_result_of_one(tmp_path):
    # Half of K ends inside a group.
    tensors = gptq(torch.randn(80, 96))[0] | {"bias": torch.randn(80).half()}
    save_file(
        {f"layer.{name}": tensor.contiguous() for name, tensor in tensors.items()}, tmp_path / "model.safetensors"
    )
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": settings}))
    command = [sys.executable, Path(__file__).with_name("ranks.py"), tmp_path]
    ranks = [subprocess.Popen(command, env=os.environ | {"RANK": rank, "GLOO_SOCKET_IFNAME": "lo"}) for rank in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
