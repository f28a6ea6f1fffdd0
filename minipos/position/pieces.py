"""Less memory for cheap steps that work on each token alone, such as a norm or a gate."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

TOKENS = 8192


def lean(forward: Callable[[Any, Tensor], Tensor]) -> Callable[[Any, Tensor], Tensor]:
    """Take a long x [..., time, dim] in pieces, and keep only x for the way back."""

    @wraps(forward)
    def call(self: Any, x: Tensor) -> Tensor:
        if x.ndim < 3 or x.shape[-2] <= TOKENS:
            return forward(self, x)
        step = partial(forward, self)
        if torch.is_grad_enabled():
            step = partial(checkpoint, step, use_reentrant=False)
        return torch.cat([step(piece) for piece in x.split(TOKENS, dim=-2)], dim=-2)

    return call
