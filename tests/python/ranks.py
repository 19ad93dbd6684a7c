"""One of test_ranks.py's processes. Its argument is a folder that they share."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from support import DEVICE, error_bound

import qkiln
import qkiln.torch as qt


def compare(name, parallel, whole, x):
    """Each rank must be within the bound of the exact result, as one rank alone is."""
    dense, y = whole.dequantize().double(), parallel(x)
    exact = x.double() @ dense.T + whole.bias
    share = ((y - exact).abs() / error_bound(x, dense, y)).max().item()
    print(f"rank {dist.get_rank()}, {name}: {share:.2f} of the bound; {(y != whole(x)).sum()} of {y.numel()} differ")
    assert share <= 1


folder = Path(sys.argv[1])
dist.init_process_group("gloo", f"file://{folder}/store", rank=int(os.environ["RANK"]), world_size=2)
torch.manual_seed(1)
dense = torch.nn.Linear(512, 80, dtype=torch.float16)
weights = qkiln.Checkpoint(folder).read("layer")
for source, x in ((dense, torch.randn(2, 2, 512)), (weights, torch.randn(4, weights.spec.k))):
    make = "from_dense" if source is dense else "from_weights"
    whole, x = getattr(qt.Linear, make)(source), x.half().to(DEVICE)
    row = getattr(qt.RowParallelLinear, make)(source, input_is_parallel=False)
    column = getattr(qt.ColumnParallelLinear, make)(source, gather_output=True)
    compare(f"column-parallel {make}", column, whole, x)
    compare(f"row-parallel {make}", row, whole, x)
assert torch.equal(torch.compile(row, fullgraph=True, backend="aot_eager")(x), row(x))
dist.destroy_process_group()
