"""Linear layers that the ranks of a `torch.distributed` group share."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._checkpoint import Weights
from . import _tensors
from ._linear import Linear


def _share(what: str, size: int, group: "dist.ProcessGroup | None") -> range:
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    if size % ranks:
        raise ValueError(f"{what} is {size}, which {ranks} ranks do not divide")
    return range(size // ranks * rank, size // ranks * (rank + 1))


def _refuse_gate(options: dict[str, Any]) -> None:
    if options.get("gate", "none") != "none":
        raise ValueError("an even cut would part gate rows from up rows: give the constructor a gated Linear of shares")


class ColumnParallelLinear(torch.nn.Module):
    """Each rank has some output channels, in `local`. It returns those, or with `gather_output` all the ranks'."""

    def __init__(self, local: Linear, group: "dist.ProcessGroup | None" = None, *, gather_output: bool = False) -> None:
        super().__init__()
        self.local, self.group, self.gather_output = local, group, gather_output

    @classmethod
    def from_dense(
        cls,
        dense: torch.nn.Linear,
        format_name: str = "uint4",
        group: "dist.ProcessGroup | None" = None,
        *,
        gather_output: bool = False,
        **options: Any,
    ) -> "ColumnParallelLinear":
        """Rounds this rank's even share of a whole layer. The options are `Linear.from_dense`'s."""
        _refuse_gate(options)
        rows = _share("out_features", dense.out_features, group)
        bias = None if dense.bias is None else dense.bias[rows.start : rows.stop]
        local = Linear.from_dense(dense.weight[rows.start : rows.stop], format_name, bias=bias, **options)
        return cls(local, group, gather_output=gather_output)

    @classmethod
    def from_weights(
        cls,
        weights: Weights,
        group: "dist.ProcessGroup | None" = None,
        *,
        gather_output: bool = False,
        **options: Any,
    ) -> "ColumnParallelLinear":
        """Packs this rank's even share of a whole layer. The options are `Linear.from_weights`'s."""
        _refuse_gate(options)
        local = Linear.from_weights(weights.slice(rows=_share("N", weights.spec.n, group)), **options)
        return cls(local, group, gather_output=gather_output)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.local(x)
        if not self.gather_output:
            return y
        parts = [torch.empty_like(y) for _ in range(dist.get_world_size(self.group))]
        dist.all_gather(parts, y, self.group)
        return torch.cat(parts, -1)


class RowParallelLinear(torch.nn.Module):
    """Each rank has some input channels, in `local`, and only one has the bias. All return the ranks' sum.

    x has this rank's channels, or without `input_is_parallel` all of them. The sum is taken in `reduce_dtype`: float32
    rounds once, as one rank does, and None sends half the bytes in x's type.
    """

    def __init__(
        self,
        local: Linear,
        group: "dist.ProcessGroup | None" = None,
        *,
        input_is_parallel: bool = True,
        reduce_dtype: torch.dtype | None = torch.float32,
    ) -> None:
        super().__init__()
        if local.spec.gate != "none":
            raise ValueError("a gate needs whole sums, so a row-parallel layer cannot have one")
        self.local, self.group = local, group
        self.input_is_parallel, self.reduce_dtype = input_is_parallel, reduce_dtype

    @classmethod
    def from_dense(
        cls,
        dense: torch.nn.Linear,
        format_name: str = "uint4",
        group: "dist.ProcessGroup | None" = None,
        *,
        input_is_parallel: bool = True,
        reduce_dtype: torch.dtype | None = torch.float32,
        **options: Any,
    ) -> "RowParallelLinear":
        """Rounds this rank's even share of a whole layer. The options are `Linear.from_dense`'s."""
        columns = _share("in_features", dense.in_features, group)
        bias = None if columns.start else dense.bias
        local = Linear.from_dense(dense.weight[:, columns.start : columns.stop], format_name, bias=bias, **options)
        return cls(local, group, input_is_parallel=input_is_parallel, reduce_dtype=reduce_dtype)

    @classmethod
    def from_weights(
        cls,
        weights: Weights,
        group: "dist.ProcessGroup | None" = None,
        *,
        input_is_parallel: bool = True,
        reduce_dtype: torch.dtype | None = torch.float32,
        **options: Any,
    ) -> "RowParallelLinear":
        """Packs this rank's even share of a whole layer. The options are `Linear.from_weights`'s."""
        local = Linear.from_weights(weights.slice(columns=_share("K", weights.spec.k, group)), **options)
        return cls(local, group, input_is_parallel=input_is_parallel, reduce_dtype=reduce_dtype)

    def forward(self, x: Tensor) -> Tensor:
        if not self.input_is_parallel:
            k = self.local.spec.k
            _tensors.expect_width("x", x, k * dist.get_world_size(self.group))
            x = x.narrow(-1, k * dist.get_rank(self.group), k)
        y: Tensor = self.local(x, out_dtype=self.reduce_dtype or x.dtype)
        dist.all_reduce(y, group=self.group)
        return y.to(x.dtype)
