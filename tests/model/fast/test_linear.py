import runpy
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from minipos.model.fast.linear import CHUNK_LOGITS, linear
from tests.helpers import attend_and_differentiate


@pytest.mark.parametrize("rows", [(), (1, 1), (3,), (64,), (2, 101)])
@pytest.mark.parametrize("outputs", [256, 301])
def test_every_route_gives_the_plain_product_and_its_gradients(rows, outputs, monkeypatch):
    monkeypatch.setattr("minipos.model.fast.linear.AVOID_MKL", True)
    monkeypatch.setattr("minipos.model.fast.linear.AS_CONVOLUTION", True)
    x, weight = torch.randn(*rows, 600)[..., ::2], torch.randn(outputs, 300) / 17
    ours = attend_and_differentiate(linear, x, weight)
    plain = attend_and_differentiate(F.linear, x.double(), weight.double())
    assert_close(ours, plain, atol=1e-4, rtol=0, check_dtype=False)


@pytest.mark.parametrize(("outputs", "convolved"), [(1536, True), (49152, False)])
def test_a_chunk_of_logits_does_not_copy_the_output_matrix(outputs, convolved, monkeypatch):
    monkeypatch.setattr("minipos.model.fast.linear.AVOID_MKL", True)
    monkeypatch.setattr("minipos.model.fast.linear.AS_CONVOLUTION", True)
    with patch.object(F, "conv2d", wraps=F.conv2d) as conv2d:
        linear(torch.zeros(CHUNK_LOGITS // 49152, 576), torch.zeros(outputs, 576))  # SmolLM's
    assert conv2d.called == convolved


@pytest.mark.parametrize("name", ["AMD EPYC", "Intel Xeon", None])
def test_only_a_processor_known_to_be_an_amd_avoids_mkl(name, monkeypatch):
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name}, raising=False)
    if name is None:
        monkeypatch.delattr(torch.cpu, "get_capabilities")
    assert runpy.run_path(linear.__code__.co_filename)["AVOID_MKL"] == (name == "AMD EPYC")
