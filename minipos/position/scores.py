"""Attention with scores of any form, and tokens at any positions, in linear memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

BLOCK_SCORES = 2**22
"""About the most scores that exist at once. A GPU takes 16 times as many."""


def dot(q: Tensor, k: Tensor, *_: Tensor) -> Tensor:
    """The usual scores, [batch, head, query, key]."""
    return q @ k.mT / math.sqrt(q.shape[-1])


def true_lags(i: Tensor, j: Tensor) -> Tensor:
    return i[:, None] - j


@dataclass(frozen=True, eq=False)
class Scored:
    """Stands in for `attention`. The queries are the last tokens; it takes a few at a time."""

    positions: Tensor  # of every token so far, [time]
    score: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] = dot
    lags: Callable[[Tensor, Tensor], Tensor] = true_lags  # at which the bias is looked up
    sinks: int = 0  # the first keys, which no window hides

    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, lag_bias: Tensor | None, window: int | None
    ) -> Tensor:
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))

        def block(q: Tensor, end: int) -> Tensor:
            weights, seen = self.weights(q, k, end, lag_bias, window)
            return weights.to(v.dtype) @ v[:, :, seen]

        most = BLOCK_SCORES * (16 if q.is_cuda else 1)
        size = most // (k.shape[:2].numel() * min(window or math.inf, k.shape[2]))
        end, pieces = k.shape[2] - q.shape[2], []
        for some in q.split(min(max(int(size), 16), 512), dim=2):
            end += some.shape[2]
            pieces.append(checkpoint(block, some, end, use_reentrant=False))
        return torch.cat(pieces, dim=2)

    def held(self, keys: int) -> Tensor:
        """The positions of the keys that a cache has kept: the sinks, and the latest."""
        evicted = len(self.positions) - keys
        return torch.cat([self.positions[: self.sinks], self.positions[self.sinks + evicted :]])

    def weights(
        self, q: Tensor, k: Tensor, end: int, lag_bias: Tensor | None, window: int | None
    ) -> tuple[Tensor, Tensor]:
        """[batch, head, query, key], for the last queries before `end`; and the keys' indices."""
        first = max(end - q.shape[2] - (window or end) + 1, 0)  # no other earlier key is seen
        index = torch.cat([torch.arange(min(self.sinks, first)), torch.arange(first, end)])
        j = self.held(k.shape[2])[index := index.to(q.device)]
        i, behind = j[-q.shape[2] :], index[-q.shape[2] :, None] - index
        scores = self.score(q, k[:, :, index], i, j)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        if lag_bias is not None:
            lags = self.lags(i, j).abs().round().long().clamp(max=lag_bias.shape[1] - 1)
            scores = scores + lag_bias[:, lags]
        past = (behind >= (window or end)) & (index >= self.sinks)
        hidden = (behind < 0) | past | scores.isneginf()
        return scores.masked_fill(hidden, -math.inf).softmax(dim=-1).masked_fill(hidden, 0), index
