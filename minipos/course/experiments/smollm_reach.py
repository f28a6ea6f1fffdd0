"""Does SmolLM-135M use a longer text? Its loss and its forgetting curve, under each method."""

import math
from statistics import fmean
from typing import Any

from minipos import Comparison, Reach, far_gain, load_tokenizer, reach
from minipos.course.experiments.recording import Bench, Experiment, rounded
from minipos.course.experiments.smollm import SMOLLM, searched_factors
from minipos.course.experiments.smollm_finetune import last_book, tuned_on_books
from minipos.evaluate.results import Row

LEAKY, TUNED = ", leaky", ", fine-tuned"
TRAINED = 2048


def one_arm(bench: Bench, label: str, stretch: int) -> dict[str, Any]:
    """At every length the targets are the same: those that end the middle of the last book."""
    settings, source, position = bench.settings, bench.settings["model"], label.split(",")[0]
    tokenizer = load_tokenizer(source)
    book = tokenizer.tokenize(bench.corpus.text[last_book(bench.corpus) :])
    if label.endswith(TUNED):
        source = tuned_on_books(bench, position, settings["context"])[0]
    model = bench.load(source)
    trained = model.config.trained_length
    # A leak of four times the stretch keeps every lag under 3 L / 4, as Self-Extend's groups do.
    options = {"rerope": {"leak": 4 * stretch}} if label.endswith(LEAKY) else {}
    factors = searched_factors(bench) if position == "longrope" else None
    model = model.with_position(position, stretch * trained, options, factors)
    text = book[: len(book) // 2]
    curve = reach(model, text, samples=settings["samples"], bos=tokenizer.bos)
    gain = far_gain(model, text, targets=trained // 2, bos=tokenizer.bos)
    losses = {
        name: rounded(score.losses.view(16, -1).mean(dim=1))  # in sixteen runs
        for name, score in [("near", gain.near), ("far", gain.far)]
    }
    spans = {
        name: [[round(x, 3) for x in row] for row in getattr(curve, name)]
        for name in ("seen", "unseen")
    }
    return {"method": label, "stretch": stretch, **losses, "curve": {**vars(curve), **spans}}


def reaches(bench: Bench) -> dict[str, Any]:
    """SmolLM's loss and forgetting curve at 2, 4 and 8 times its length."""
    arms = bench.settings["arms"]
    return {"arms": [bench.journal.remember(str(arm), one_arm, bench, *arm) for arm in arms]}


def as_comparison(record: dict[str, Any]) -> Comparison:
    """The recorded result, in the form that `plot.comparison` draws. Its bits are for a token."""
    arms, rows = record["results"]["arms"], []
    for arm in arms:
        curve, bits = Reach(**arm["curve"]), fmean(arm["far"]) / math.log(2)
        length = TRAINED * arm["stretch"]
        rows.append(Row(arm["method"], length, 0, bits, {}, curve.distances, curve.saved))
    settings = {
        "methods": list(dict.fromkeys(row.method for row in rows)),
        "lengths": sorted({row.length for row in rows}),
        "config": {"trained_length": TRAINED},
    }
    data = {"unit": "token", "title": f"SmolLM-135M, trained at {TRAINED:,} tokens"}
    return Comparison(rows, settings, data, record["environment"])


UNTRAINED = ["rope", "pi", "ntk", "dynamic", "yarn", "llama3", "kl", "rope+window", "rope+sinks"]
UNTRAINED += ["rerope", "rerope" + LEAKY, "selfextend", "selfextend+logn"]
EVERY = [*UNTRAINED, *(name + TUNED for name in ("yarn", "yarn+psc", "kl", "kl+psc"))]
STRETCHES = {1: ["rope"], 2: [*EVERY, "longrope"], 4: EVERY, 8: EVERY}  # it was searched at 2
ARMS = [[label, stretch] for stretch, labels in STRETCHES.items() for label in labels]

EXPERIMENT = Experiment(
    "smollm-reach",
    reaches,
    "gutenberg-books",
    600,
    {**SMOLLM, "steps": 60, "samples": 24, "arms": ARMS},
)
