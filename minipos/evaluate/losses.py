"""Loss by position, and sliding-window perplexity."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from minipos.errors import InputError, check_count, check_length
from minipos.model import Transformer
from minipos.model.fast.linear import CHUNK_LOGITS
from minipos.model.fast.reading import hidden_in_pieces
from minipos.progress import progress_bar

BATCH_NUMBERS = 2**19
"""Short windows are read together, until their hidden vectors hold this many numbers."""


@dataclass(frozen=True, eq=False)
class Score:
    """The loss of every target, and the usual summaries of them."""

    losses: Tensor = field(repr=False)  # [target], in nats
    positions: Tensor | None = field(default=None, repr=False)  # [target], in the window read

    @property
    def tokens(self) -> int:
        return len(self.losses)

    @property
    def loss(self) -> float:
        """The mean over targets. A mean over windows would overweight those that score few."""
        return self.losses.double().mean().item()

    @property
    def perplexity(self) -> float:
        return torch.tensor(self.loss, dtype=torch.float64).exp().item()

    @property
    def bits_per_token(self) -> float:
        return self.loss / math.log(2)

    def between(self, start: int, end: int) -> "Score":
        """Only the predictions that were made at positions start..end-1 of their windows."""
        positions = torch.arange(self.tokens) if self.positions is None else self.positions
        kept = (start <= positions) & (positions < end)
        return Score(self.losses[kept], positions[kept])


class Window(NamedTuple):
    """The model reads tokens start..end-1, and the last `scored` of its predictions count."""

    start: int
    end: int
    scored: int


def sliding_windows(tokens: int, context: int, stride: int) -> Iterator[Window]:
    """Windows `stride` apart that score every token but the first exactly once."""
    start = done = 0
    while done < tokens - 1:
        end = min(start + context, tokens - 1)
        yield Window(start, end, scored=end - done)
        start, done = start + stride, end


def perplexity(
    model: Transformer,
    tokens: Tensor,
    context: int | None = None,
    stride: int | None = None,
    *,
    bos: int | None = None,
    progress: bool = False,
) -> Score:
    """Score tokens [time] in windows of `context`, by default the model's, `stride` apart.

    The default stride is half the context, so that past the first window every target has more than
    half a window before it. The targets are the same whatever the context and stride. The model is
    used as it is: to stretch its scaling, pass `model.with_position(context=...)`.

    Pass the tokenizer's `bos`. Every window then starts with one, and it is never a target.
    """
    context = model.config.geometry.context if context is None else context
    check_length("context", context)
    stride = max(context // 2, 1) if stride is None else stride
    check_count("stride", stride)
    if stride > context:
        raise InputError(f"A stride of {stride:,} would skip text. Keep it to {context:,} or less.")
    _check_text(tokens, needed=2)
    if bos is not None and tokens[0] != bos:
        tokens = torch.cat([torch.tensor([bos], device=tokens.device), tokens])
    windows = list(sliding_windows(len(tokens), context, stride))
    losses = torch.cat(list(_losses(model, tokens, windows, bos, progress)))
    positions = [torch.arange(w.end - w.start - w.scored, w.end - w.start) for w in windows]
    return Score(losses, torch.cat(positions))


def loss_by_position(
    model: Transformer, tokens: Tensor, length: int, *, bos: int | None = None
) -> Tensor:
    """The mean loss in nats at each position, [length], over windows laid end to end."""
    check_length("length", length)
    _check_text(tokens, needed=length + 1)
    windows = [Window(at, at + length, length) for at in range(0, len(tokens) - length, length)]
    return torch.stack(list(_losses(model, tokens, windows, bos))).mean(dim=0)


def passage_losses(
    model: Transformer,
    passages: Tensor,
    *,
    bos: int | None = None,
    last: int | None = None,
    progress: bool = False,
) -> Tensor:
    """The loss of every target, [passage, length], in separate passages [passage, length + 1].

    Or of only the `last` so many in each.
    """
    if passages.ndim != 2 or len(passages) < 1 or passages.shape[1] < 2:
        raise InputError(f"The passages must be [passage, length + 1], not {list(passages.shape)}.")
    length = passages.shape[1] - 1
    check_count("last", last := length if last is None else last, most=length)
    windows = [Window(at, at + length, last) for at in range(0, passages.numel(), length + 1)]
    return torch.stack(list(_losses(model, passages.flatten(), windows, bos, progress)))


@torch.no_grad()
def _losses(
    model: Transformer,
    tokens: Tensor,
    windows: list[Window],
    bos: int | None,
    progress: bool = False,
) -> Iterator[Tensor]:
    """The losses [scored] of each window, in order."""
    model.check_vocabulary(tokens)
    if bos is not None:
        model.check_vocabulary(torch.tensor([bos]))
    with progress_bar(None, "scoring", progress, total=len(windows), unit="window") as bar:
        for (length, scored), group in groupby(windows, lambda w: (w.end - w.start, w.scored)):
            starts = torch.tensor([window.start for window in group])
            for some in starts.split(max(BATCH_NUMBERS // (length * model.config.width), 1)):
                batch = tokens[some[:, None] + torch.arange(length + 1)].to(model.device).long()
                if bos is not None:
                    batch[:, 0] = bos
                yield from torch.cat(list(_last_losses(model, batch, scored)), dim=1).cpu()
                bar.update(len(some))


def _last_losses(model: Transformer, batch: Tensor, scored: int) -> Iterator[Tensor]:
    """The losses of the last targets of windows [batch, length + 1], some columns at a time."""
    read, first = 0, batch.shape[1] - 1 - scored
    for hidden in hidden_in_pieces(model, batch[:, :-1]):
        start, read = max(read, first), read + hidden.shape[1]
        if start < read:
            wanted = (
                hidden[:, start - read :].flatten(0, 1),
                batch[:, start + 1 : read + 1].flatten(),
            )
            pieces = [F.cross_entropy(*x, reduction="none") for x in chunked_logits(model, *wanted)]
            yield torch.cat(pieces).view(len(batch), -1)


def chunked_logits(
    model: Transformer, hidden: Tensor, targets: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """The float32 logits of hidden vectors [target, width], a few at a time, with their targets."""
    chunk = max(CHUNK_LOGITS // model.config.vocab_size, 1)
    for x, target in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        yield model.logits(x).float(), target


def _check_text(tokens: Tensor, needed: int) -> None:
    if tokens.ndim != 1:
        raise InputError(f"The text must be one sequence [time], not {list(tokens.shape)}.")
    if len(tokens) < needed:
        raise InputError(
            f"The text is too short: it has {len(tokens):,} tokens and needs {needed:,}."
        )
