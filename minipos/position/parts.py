"""From a part's definition to the module that a model holds."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from minipos.errors import InputError
from minipos.position.geometry import Geometry
from minipos.position.names import Options
from minipos.position.registry import Part
from minipos.position.rope import Scaling, cos_sin, turn

Transform = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""A map from queries and keys, each [batch, head, time, dim], to new ones."""

LARGEST = 1e15
"""No frequency or attention factor may pass this, or a score could overflow float32."""


def build(part: Part, geometry: Geometry, options: Options, *more: int) -> nn.Module:
    if part.kind == "scaling":
        return Rotary(part, geometry, options)
    given = options.get(part.name, {})
    if part.kind == "bias" and not isinstance(part.definition, type):
        return FixedBias(partial(part.definition, geometry, **given))
    module: nn.Module = part.definition(geometry, *more, **given)
    return module


class Rotary(nn.Module):
    """RoPE under one scaling.

    The frequencies are no buffer, so casting the model to half precision cannot round them.
    """

    def __init__(self, part: Part, geometry: Geometry, options: Options) -> None:
        super().__init__()
        self.name, self.pairs = part.name, geometry.head_dim // 2
        self.function = partial(part.definition, geometry, **options.get(part.name, {}))
        self.follows_length = "length" in part.arguments
        self.at_context = self._compute(geometry.context)

    def scaling(self, length: int) -> Scaling:
        """The frequencies and attention factor for a text of `length` tokens."""
        return self._compute(length) if self.follows_length else self.at_context

    def _compute(self, length: int) -> Scaling:
        try:
            result = self.function(length=length) if self.follows_length else self.function()
        except OverflowError:
            result = torch.full((self.pairs,), math.inf), 1
        if not isinstance(result, tuple) or result[0].shape != (self.pairs,):
            raise InputError(
                f"The scaling '{self.name}' must return Scaling(frequencies, attention_factor), "
                f"with one frequency for each of the {self.pairs} pairs."
            )
        if not (result[0].abs().max() < LARGEST and abs(result[1]) < LARGEST):
            raise InputError(f"The scaling '{self.name}' overflows. Give it less extreme options.")
        return Scaling(result[0].cpu().double(), float(result[1]))

    def forward(self, positions: Tensor) -> Transform:
        exact = cos_sin(positions, self.scaling(int(positions.max()) + 1))
        cos, sin = (table.float().to(positions.device) for table in exact)
        return lambda q, k: (turn(q, cos, sin), turn(k, cos, sin))

    def shift(self, length: int, x: Tensor, steps: Tensor) -> Tensor:
        """Turn x [..., time, dim], which is rotated already, by a further `steps` [time]."""
        exact = x.device if x.is_cuda else "cpu"  # Apple's GPUs have no float64
        angles = steps.to(exact).double()[:, None] * self.scaling(length).frequencies.to(exact)
        part, rest = x.tensor_split([2 * self.pairs], dim=-1)
        return torch.cat([turn(part, angles.cos(), angles.sin()), rest], dim=-1)


class FixedBias(nn.Module):
    """A bias given as a plain function."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, lags: Tensor) -> Tensor:
        return self.function(lags)
