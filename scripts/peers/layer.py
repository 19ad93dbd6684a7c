"""A layer's random weights, and what a product with them should be."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

GROUP, ZERO = 128, 8
ROTATION_BYTES = 320 << 20

# One launch for each copy of the weights. It takes x, and returns y unless it is the floor.
Rotation = list[Callable[[Tensor], Tensor | None]]


class Layer:
    def __init__(self, n: int, k: int, tokens: list[int], timed: bool) -> None:
        torch.manual_seed(1)
        self.n, self.k, self.tokens, self.timed = n, k, tokens, timed
        # -7 to 7, as rounding by the largest magnitude gives. Humming has a path of its own for weights without -8.
        self.codes = torch.randint(1, 16, (n, k), dtype=torch.uint8, device="cuda")
        self.scales = ((torch.rand(n, k // GROUP, device="cuda") + 0.5) / (4.5 * k**0.5)).half()
        self.checkpoint_bytes = n * k // 2 + self.scales.nbytes

    def words(self) -> Tensor:
        """Eight codes of a channel in each, the first in the lowest bits."""
        return (self.codes[:, ::2] | self.codes[:, 1::2] << 4).contiguous().view(torch.int32)

    def dense(self, dtype: torch.dtype, rows: slice = slice(None)) -> Tensor:
        groups = self.codes[rows].view(-1, self.k // GROUP, GROUP).to(dtype)
        return groups.sub_(ZERO).mul_(self.scales[rows, :, None]).view(-1, self.k)

    def reference(self, x: Tensor) -> Tensor:
        """In fp32, a few channels at a time, as many processes may share the card's memory."""
        wide, starts = x.float(), range(0, self.n, 4096)
        return torch.cat([wide @ self.dense(torch.float32, slice(row, row + 4096)).T for row in starts], 1)

    def rotation(self, launch: Callable[[Any, Tensor], Tensor | None], weights: Any, bytes_read: int = 0) -> Rotation:
        """Enough copies that none is still in L2 when its turn comes again."""
        count = max(2, ROTATION_BYTES // (bytes_read or self.checkpoint_bytes) + 1) if self.timed else 2
        return [partial(launch, copy.deepcopy(weights)) for _ in range(count)]
