"""The settings of a training run."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

from minipos.errors import InputError, check_count, check_number


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """AdamW, with a linear warm-up and then a cosine decay. The defaults suit the byte model."""

    steps: int = 800
    batch_size: int = 8
    learning_rate: float = 3e-3
    warmup: float = 0.05  # the share of the steps
    final_rate: float = 0.1  # the share of the learning rate that is left at the end
    weight_decay: float = 1e-4
    clip: float = 1.0  # the largest norm of the gradient
    seed: int = 0
    accumulate: int = 1  # passes of `batch_size` windows in a step, over all processes
    drill_steps: float = 0.0  # the share of the steps, at the start, that only copy random strings
    drill_rows: float = 0.0  # of the later windows, in which random words recur

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("batch_size", self.batch_size)
        check_count("accumulate", self.accumulate)
        check_count("seed", self.seed, least=0, most=2**63 - 1)
        for name in ("learning_rate", "clip"):
            check_number(name, getattr(self, name))
        for name in ("warmup", "final_rate", "weight_decay", "drill_steps", "drill_rows"):
            check_number(name, getattr(self, name), inclusive=True)

    def record(self) -> dict[str, Any]:
        """What a folder stores. Fields that release 0.1 lacked are omitted at their defaults."""
        unsaid = [("accumulate", 1), ("drill_steps", 0), ("drill_rows", 0)]
        return {key: x for key, x in asdict(self).items() if (key, x) not in unsaid}

    def rate(self, step: int) -> float:
        """The learning rate at a step, counted from 0."""
        warmup_steps = round(self.warmup * self.steps)
        if step < warmup_steps:
            return self.learning_rate * (step + 1) / warmup_steps
        progress = (step - warmup_steps) / max(self.steps - warmup_steps - 1, 1)
        cosine = (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * (self.final_rate + (1 - self.final_rate) * cosine)


PAPER = Recipe(
    steps=3000,
    batch_size=1,
    accumulate=16,
    learning_rate=2e-4,
    warmup=20 / 3000,
    final_rate=1,
    weight_decay=0,
)
"""The PSC paper's fine-tuning: four passes on each of four GPUs, at a constant rate."""

FINETUNE = replace(PAPER, steps=200, accumulate=1, warmup=1 / 30)
"""`PAPER`'s optimiser, in a run that one small GPU can finish."""


COPYING = Recipe(steps=2300, batch_size=16, warmup=0.02, drill_steps=0.3, drill_rows=0.25)
"""Teaches the byte model to copy from its context, and so gives it a use for a longer one."""

ADAM = Recipe(learning_rate=0.03, warmup=0, final_rate=1, weight_decay=0, clip=1e30)
"""Plain Adam at a constant rate, for small fits."""


PRESETS = {"short": FINETUNE, "paper": PAPER, "plain": Recipe(), "copy": COPYING}


def preset(recipe: Recipe | str, among: Collection[str] = ("short", "paper")) -> Recipe:
    """A recipe, which may be given by its name. By default, the names are those of fine-tuning."""
    if isinstance(recipe, str) and recipe in among:
        return PRESETS[recipe]
    if not isinstance(recipe, Recipe):
        names = ", ".join(map(repr, among))
        raise InputError(f"recipe must be {names} or a Recipe, not {recipe!r}.")
    return recipe
