import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import minipos
from minipos.model.fast import reading
from tests.helpers import METHODS, loud_model, random_tokens


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(reading, "PIECE", 40)


@pytest.fixture(autouse=True)
def _steep():
    minipos.register_bias("steep")(lambda geometry, lags: -20 * lags)
    minipos.register_bias("rebound")(lambda geometry, lags: -20 * lags * (lags != 555))


def most_keys(model, job):
    """The job's result, and the most keys that the first layer was given at once."""
    counts = []

    def count(_, arguments, out):
        x, _, cache = arguments
        counts.append(cache.keys.length if cache else x.shape[1])

    model.layers[0].attention.register_forward_hook(count)
    return job(), max(counts)


@torch.no_grad()
@pytest.mark.parametrize(
    ("method", "in_pieces"),
    [
        *((name, True) for name in ("rope+window", "rope+sinks", "steep", "rope+steep+logn")),
        *((name, False) for name in ("rope", "rebound", "dynamic+window", "rerope+steep")),
    ],
)
def test_a_text_is_scored_in_pieces_only_if_no_layer_looks_far_back(method, in_pieces):
    model, text = loud_model(method), random_tokens(2, 901)
    wanted = F.cross_entropy(model(text[:, :-1]).mT, text[:, 1:], reduction="none")[:, -700:]
    found, keys = most_keys(model, lambda: minipos.passage_losses(model, text, last=700))
    assert_close(found, wanted, atol=1e-4, rtol=0)
    assert keys < 200 if in_pieces else keys == 900


@torch.no_grad()
@pytest.mark.parametrize("method", [m for m in METHODS if m != "learned"])
def test_pieces_give_one_pass_under_every_method(method):
    model, tokens = loud_model(method, window=30, context=400), random_tokens(1, 400)
    found = torch.cat(list(reading.hidden_in_pieces(model, tokens)), dim=1)
    assert_close(found, model.hidden(tokens), atol=2e-4, rtol=1e-3)


def test_a_long_prompt_never_fills_the_cache_of_a_window(monkeypatch):
    model, prompt = loud_model("rope+sinks"), random_tokens(2, 900)
    found, keys = most_keys(model, lambda: minipos.generate(model, prompt, 5))
    monkeypatch.setattr(reading, "PIECE", 900)
    assert torch.equal(found, minipos.generate(model, prompt, 5, use_cache=False))
    assert keys < 200
