"""Writing one token at a time."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from minipos.errors import InputError, check_count, check_length, check_number
from minipos.model.cache import Cache
from minipos.model.fast.reading import hidden_in_pieces
from minipos.model.transformer import Transformer


@torch.no_grad()
def generate(
    model: Transformer,
    tokens: Tensor,
    max_new_tokens: int = 16,
    *,
    temperature: float = 0.0,
    top_k: int | None = None,
    seed: int | None = None,
    use_cache: bool = True,
    stop: Sequence[int] = (),
    until: Callable[[Tensor], bool] | None = None,
) -> Tensor:
    """Continue prompts [batch, time], and return them with the new tokens on the end.

    At temperature 0 the likeliest token is taken. Above it, one is drawn from the `top_k`
    likeliest, by `seed` if given and by PyTorch's global generator if not. A row that writes
    one of the `stop` tokens repeats it until every row has, and then generation ends. It also
    ends once `until` holds of the tokens so far.
    """
    check_count("max_new_tokens", max_new_tokens, least=0)
    check_number("temperature", temperature, inclusive=True)
    if top_k is not None:
        check_count("top_k", top_k)
    if tokens.ndim != 2 or tokens.numel() == 0:
        raise InputError(
            f"The prompt must be [batch, time], not empty; it is {list(tokens.shape)}."
        )
    check_length("The length of the prompt and the new tokens", tokens.shape[1] + max_new_tokens)
    model.check_vocabulary(tokens)
    generator = None
    if seed is not None:
        check_count("seed", seed, least=0, most=2**63 - 1)
        generator = torch.Generator().manual_seed(seed)

    cache = Cache() if use_cache else None
    stops = torch.tensor(stop, dtype=torch.long, device=tokens.device)
    done = torch.zeros(len(tokens), 1, dtype=torch.bool, device=tokens.device)
    for _ in range(max_new_tokens):
        unread = tokens if cache is None else tokens[:, cache.length :]
        for hidden in hidden_in_pieces(model, unread, cache):
            logits = model.logits(hidden[:, -1])
        chosen = _choose(logits, temperature, top_k, generator).to(tokens.device)
        tokens = torch.cat([tokens, torch.where(done, tokens[:, -1:], chosen)], dim=1)
        done |= torch.isin(chosen, stops)
        if (stop and done.all()) or (until and until(tokens)):
            break
    return tokens


def _choose(
    logits: Tensor, temperature: float, top_k: int | None, generator: torch.Generator | None
) -> Tensor:
    if logits.isnan().any():
        raise InputError("The model's logits are not numbers. Check its options and its dtype.")
    if temperature == 0:
        return logits.argmax(dim=-1, keepdim=True)
    logits = logits.cpu().double()  # on the CPU, so that a seed draws the same on every device
    if top_k is not None and top_k < logits.shape[-1]:
        logits = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], -math.inf)
    scaled = (logits - logits.amax(dim=-1, keepdim=True)) / temperature
    return torch.multinomial(scaled.softmax(dim=-1), 1, generator=generator)
