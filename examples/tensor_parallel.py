"""A 4-bit MLP that the ranks share, checked against one rank's.

    torchrun --nproc-per-node 2 tensor_parallel.py
    torchrun --nnodes 2 --nproc-per-node 8 --rdzv-backend c10d --rdzv-endpoint HOST:29400 tensor_parallel.py

NCCL needs a GPU for each rank. With fewer, the ranks share them through gloo.
"""

import os

import torch
import torch.distributed as dist
from torch import nn

import qkiln.torch as qt

gpus = torch.cuda.device_count()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

# Every rank makes the same weights, and rounds only its own share. For a checkpoint, use from_weights.
torch.manual_seed(1)
up, down = nn.Linear(1024, 4096, dtype=torch.bfloat16), nn.Linear(4096, 1024, dtype=torch.bfloat16)
shared = nn.Sequential(qt.ColumnParallelLinear.from_dense(up), nn.GELU(), qt.RowParallelLinear.from_dense(down))
# Before the first collective, behind which a late load could deadlock.
qt.prepare(shared, max_tokens=16)

x = torch.randn(16, 1024, dtype=torch.bfloat16).cuda()
y = shared(x)

alone = nn.Sequential(qt.Linear.from_dense(up), nn.GELU(), qt.Linear.from_dense(down))(x)
difference = (y - alone).float().norm() / alone.float().norm()
print(f"rank {dist.get_rank()} of {dist.get_world_size()} over {dist.get_backend()}: {difference:.1e} from one rank")
dist.destroy_process_group()
if not difference < torch.finfo(torch.bfloat16).eps:
    raise SystemExit("that is more than rounding")
