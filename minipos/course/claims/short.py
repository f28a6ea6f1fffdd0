"""The test that two papers share: is a model still as good at short tasks?"""

from typing import Any

from minipos.course.claims.rule import Figure, Test, arm, gaps, paired

_CONDITION = "No score falls by a whole point"


def _change(label: str, after: list[float], before: list[float]) -> Figure:
    return paired(label, (100 * gap for gap in gaps(after, before)), "+.2f").above(-1)


def _truthful(results: Any) -> list[Figure]:
    after, before = arm(results, "kl+psc")["mc2"], arm(results, "rope")["mc2"]
    return [_change("TruthfulQA, in points", after, before)]


ON_SMOLLM = Test(
    "smollm-truthfulqa",
    "SmolLM-135M after 20 steps of `kl+psc`, on 100 questions of one task, and not on a suite",
    _CONDITION,
    _truthful,
)


def on_llama(experiment: str, position: str, stretches: list[int]) -> Test:
    def figures(results: Any) -> list[Figure]:
        return [
            _change(f"{name} at {4 * s}k", arm(results, position, stretch=s)["short"][name], before)
            for s in stretches
            for name, before in arm(results, "rope")["short"].items()
        ]

    return Test(experiment, "LLaMA-2 7B", _CONDITION, figures, full_size=True)
