"""How far back a biased head can see: a bound that lets attention skip the rest."""

import math

import torch
from torch import Tensor


@torch.no_grad()
def reach_by_head(q: Tensor, k: Tensor, table: Tensor, tolerance: float) -> list[int]:
    """For each head, a lag from which all keys together weigh less than `tolerance`.

    A query always sees its own key, so softmax's denominator is at least exp(own + table[0]),
    where `own` is that key's score. No score is above best = |q| max|k| / sqrt(dim). So the keys
    at lag n and beyond weigh at most

        exp(best - own - table[0]) * (sum of exp(table[d]) over d >= n).

    This holds for any table. It need not be a line, or even fall.
    """
    q = q.unflatten(1, (k.shape[1], -1))  # [batch, kv_head, group, query, dim]
    k = k.unsqueeze(2)
    best = q.norm(dim=-1) * k.norm(dim=-1).amax(dim=-1, keepdim=True)
    own = (q * k[..., -q.shape[3] :, :]).sum(dim=-1)
    margin = (best - own).amax(dim=(0, 3)).flatten() / math.sqrt(q.shape[-1])  # [head]

    table = table.double() if table.is_cuda else table.cpu().double()  # Apple has no float64
    log_tail = table.flip(1).logcumsumexp(dim=1).flip(1)
    log_weight = margin.to(table.device)[:, None] - table[:, :1] + log_tail
    negligible = log_weight < math.log(tolerance)  # false for NaN, which then reaches the output
    reach: list[int] = (~negligible).sum(dim=1).clamp(min=1).tolist()
    return reach
