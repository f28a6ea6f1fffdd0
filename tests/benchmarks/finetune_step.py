"""One LoRA step of SmolLM-135M at 4,096 in float32, beside transformers and peft."""

import math
import sys
from functools import partial

import torch
from measure import heading, peak_gib, race, ratio
from real_model import SMOLLM, text
from trainers import Ours, Stock

import minipos


def ours():
    return Ours(minipos.load(SMOLLM, device="cpu"))


def stock():
    import transformers

    return Stock(transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32))


def one_step(build):
    build().step(text())


def main():
    kinds = {"ours": ours, "stock": stock}
    memory = {name: [peak_gib(one_step, build)] for name, build in kinds.items()}
    rivals, tokens = {name: build() for name, build in kinds.items()}, text()
    assert math.isclose(*(rival.step(tokens[:256]) for rival in rivals.values()), rel_tol=1e-4)
    seconds = race({name: partial(r.step, tokens) for name, r in rivals.items()}, rounds=2)

    heading()
    met = [
        ratio("A LoRA step at 4,096", seconds, *kinds, 0.9),
        ratio("Its peak memory, whole process", memory, *kinds, 0.25, "GiB"),
    ]
    print("All limits are met." if all(met) else "A limit is missed.")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
