"""CUDA against the CPU: `pytest -m gpu`."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import minipos
from minipos.devices import half_precision
from minipos.model.fast import blockwise
from minipos.train import loop
from tests.checkpoints import write_checkpoint
from tests.helpers import METHODS, attend_and_differentiate, loud_model, random_tokens
from tests.pretrained.families import FAMILIES, family_folder

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]


@pytest.fixture(params=["all kernels", "a T4's kernel"])
def _kernels(request):
    """Also run with the one fused kernel that a T4 has, and no fallback to hide behind."""
    only = sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION)
    with nullcontext() if request.param == "all kernels" else only:
        yield


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 333), (77, 333), (1001, 1001)])
@pytest.mark.parametrize(
    ("slope", "window"), [(None, None), (None, 50), (0, None), (1, None), (0, 50)]
)
def test_attention_and_its_gradients(monkeypatch, dtype, queries, keys, slope, window):
    if dtype == torch.bfloat16 and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("this card has no bfloat16")
    monkeypatch.setattr(blockwise, "GPU_SCORES", 2**20)  # several blocks, even at these lengths
    tensors = [torch.randn(2, 4, queries, 24).to(dtype), *torch.randn(2, 2, 2, keys, 24).to(dtype)]
    if slope is not None:
        slopes = slope * torch.tensor([[0.01], [0.1], [0.5], [2]])
        tensors.append(torch.randn(4, keys) - slopes * torch.arange(keys))
    cuda = attend_and_differentiate(minipos.attention, *(x.cuda() for x in tensors), window=window)
    cpu = attend_and_differentiate(
        minipos.dense_attention, *(x.double() for x in tensors), window=window
    )
    tolerance = 1e-5 if dtype == torch.float32 else 2 * torch.finfo(dtype).eps
    for got, wanted in zip(cuda, cpu, strict=True):
        assert (got.cpu() - wanted).norm() <= tolerance * wanted.norm().clamp(min=1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("bias", "window"), [(False, None), (False, 4096), (True, None)])
def test_memory_is_linear_in_the_length(dtype, bias, window):
    def peak(length):
        tensors = [
            torch.randn(1, heads, length, 24, dtype=dtype, device="cuda") for heads in (4, 2, 2)
        ]
        tensors += [torch.randn(4, length, device="cuda")] * bias
        torch.cuda.reset_peak_memory_stats()
        attend_and_differentiate(minipos.attention, *tensors, window=window)
        return torch.cuda.max_memory_allocated()

    short, long = peak(32768), peak(131072)
    assert long <= 4.1 * short
    assert long < 4 * 2**30  # every score at once would take 256 GiB


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize("method", METHODS)
def test_logits_generation_and_perplexity(method):
    cpu, tokens = loud_model(method, context=64), random_tokens(2, 400)
    cuda = copy.deepcopy(cpu).cuda()
    with sdpa_kernel(SDPBackend.MATH):
        logits, score = cpu(tokens), minipos.perplexity(cpu, tokens[0], 64)
        written = minipos.generate(cpu, tokens[:, :10], 12, temperature=1, seed=0)
    assert_close(cuda(tokens).cpu(), logits, atol=1e-4, rtol=0)
    assert_close(minipos.perplexity(cuda, tokens[0], 64).losses, score.losses, atol=1e-4, rtol=0)
    assert torch.equal(minipos.generate(cuda, tokens[:, :10], 12, temperature=1, seed=0), written)


@pytest.mark.parametrize("method", ["none", "rope", "alibi", "rope+affine", "pj", "jordan"])
def test_training(corpus, method):
    config, recipe = minipos.Config(position=method), minipos.Recipe(steps=20)
    cpu = minipos.train_model(corpus, config, recipe, device="cpu", progress=False)
    cuda = minipos.train_model(corpus, config, recipe, progress=False)
    assert cuda.model.device.type == "cuda"
    assert cuda.losses == pytest.approx(cpu.losses, abs=1e-4)
    tokens = minipos.to_bytes(corpus.text)[None, :128]
    assert_close(cuda.model(tokens).cpu(), cpu.model(tokens), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("first", "second"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_either_device(corpus, tmp_path, monkeypatch, first, second):
    def train(device, out):
        config, recipe = minipos.Config(position="rope+affine"), minipos.Recipe(steps=12)
        return minipos.train_model(corpus, config, recipe, out=out, device=device, save_every=5)

    def five_batches(tokens, length, recipe, step, sample=loop.sample_batch):
        if step == 5:
            raise KeyboardInterrupt
        return sample(tokens, length, recipe, step)

    monkeypatch.setattr(loop, "sample_batch", five_batches)
    with pytest.raises(KeyboardInterrupt):
        train(first, tmp_path)
    monkeypatch.undo()
    assert train(second, tmp_path).losses == pytest.approx(train("cpu", None).losses, abs=1e-4)
    assert minipos.load(tmp_path).device.type == "cuda"


@pytest.mark.parametrize("saved", ["float32", "float16", "bfloat16"])
def test_a_checkpoint_keeps_its_precision(tmp_path, saved):
    write_checkpoint(tmp_path, shards=2, dtype=getattr(torch, saved), torch_dtype=saved)
    cuda, cpu = minipos.load(tmp_path, "kl", 256), minipos.load(tmp_path, "kl", 256, device="cpu")
    expected = half_precision(cuda.device) if saved == "bfloat16" else getattr(torch, saved)
    assert {(x.dtype, x.device.type) for x in cuda.parameters()} == {(expected, "cuda")}
    text = random_tokens(600)
    assert minipos.perplexity(cuda, text).loss == pytest.approx(
        minipos.perplexity(cpu, text).loss, abs=0.01
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 0.02)])
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family(tmp_path, name, dtype, tolerance):
    pytest.importorskip("transformers")
    cpu = minipos.load(family_folder(tmp_path, name), "yarn", 200, device="cpu")
    tokens, cuda, cache = (
        random_tokens(2, 200),
        copy.deepcopy(cpu).to("cuda", dtype),
        minipos.Cache(),
    )
    with torch.no_grad():
        wanted, pieces = cpu(tokens), [cuda(some, cache) for some in tokens.split([130, 1, 69], 1)]
        for got in (cuda(tokens), torch.cat(pieces, dim=1)):
            assert (got.cpu() - wanted).norm() <= tolerance * wanted.norm()


def test_search_and_passkey():
    cpu, text = loud_model(), random_tokens(2, 201)
    models, tokenizer = (cpu, copy.deepcopy(cpu).cuda()), minipos.load_tokenizer("bytes")
    first, second = (minipos.search(model, text, 8).factors for model in models)
    assert first == second
    here, there = (
        minipos.passkey(model.with_position(factors=first), tokenizer, [200], trials=1)
        for model in models
    )
    assert here == there


def test_diagnosis():
    cpu, tokens = loud_model("rope+pj"), random_tokens(200)
    theirs, ours = (minipos.diagnose(m, tokens, [16, 64]) for m in (cpu, copy.deepcopy(cpu).cuda()))
    assert_close(ours.energy, theirs.energy)
    assert_close(ours.rises_by_head, theirs.rises_by_head, atol=1e-4, rtol=0)
    assert_close(ours.readings[1].focus, theirs.readings[1].focus, atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["rope+sinks", "alibi"])
def test_a_long_text_in_pieces(method):
    cpu, text = loud_model(method, window=100), random_tokens(10_001)
    here, there = (minipos.perplexity(m, text, 10_000) for m in (cpu, copy.deepcopy(cpu).cuda()))
    assert_close(there.losses, here.losses, atol=1e-3, rtol=0)
