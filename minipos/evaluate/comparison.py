"""Train short, read long: every method, on the same held-out bytes or events."""

import json
import logging
import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import torch

from minipos.data.loading import Data, split_data
from minipos.data.music import Music
from minipos.data.split import SCORED_TOKENS
from minipos.devices import choose_device, environment
from minipos.errors import InputError, check_count, check_length
from minipos.evaluate import reach as reaching
from minipos.evaluate.arms import Arm, Sweep, arms, for_method, training_config as training_config
from minipos.evaluate.losses import perplexity
from minipos.evaluate.results import COMPARISON, Comparison, Row
from minipos.model import Config, Transformer
from minipos.progress import progress_bar
from minipos.storage.code import checksum, code_of
from minipos.storage.journal import Journal
from minipos.train.loop import train_model
from minipos.train.recipe import Recipe, preset
from minipos.train.runs import Run

BASELINE = "rope+window"
METHODS = (
    *("rope", "pi", "ntk", "dynamic", "yarn", "llama3", BASELINE),
    *("none", "alibi", "affine", "rope+affine", "ntk+affine", "pj"),
)
FOR_A_COPIER = ("rope", "yarn", BASELINE, "rerope", "rerope+logn", "selfextend+logn")
"""The default methods under a recipe with drills. They all share one model."""

MULTIPLES = (1, 2, 4, 16, 64, 256)
"""The default lengths, as multiples of the trained length. With drills, they double up to 16."""

CURVES = range(64, 2**13 + 1)
"""The lengths at which a forgetting curve can be drawn in a comparison."""

_MAY_GROW = ("methods", "lengths", "seeds", "targets", "position", "position_options", "context")

log = logging.getLogger(__name__)


def compare(
    corpus: Data,
    methods: Sequence[str] = METHODS,
    lengths: Sequence[int] | None = None,
    *,
    seeds: int = 1,
    config: Config | None = None,
    recipe: Recipe | str | None = None,
    sweep: Sweep | None = None,
    reach: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Comparison:
    """Train each distinct model once for each seed, and score every method at every length.

    A scaling is stretched to the length being scored. The seeds count up from the recipe's.

    Args:
        recipe: "copy" is `COPYING`, which teaches the models to use their context.
        sweep: values to try, like `{"rerope.window": [32, 64]}`; or of a size, or of the recipe.
        reach: whether to draw forgetting curves too. By default, if the recipe has drills.
        out: a folder that keeps every model and score. A later call with the same data, sizes and
            recipe computes only what is new, or belongs to a part that has been edited.
    """
    config, recipe = config or Config(), preset(recipe or "plain", ("plain", "copy"))
    check_count("seeds", seeds)
    device, copies = choose_device(device), bool(recipe.drill_steps or recipe.drill_rows)
    entries = arms(usual_methods(recipe) if methods is METHODS else methods, sweep, config, recipe)
    bases = {arm.label: training_config(arm.config, arm.method) for arm in entries}
    held_out, multiples = split_data(corpus).held_out, (1, 2, 4, 8, 16) if copies else MULTIPLES
    usual = [multiple * config.trained_length for multiple in multiples]
    lengths = _lengths_that_fit(lengths, usual, corpus, len(held_out) - 1)
    held_out = held_out[: max(SCORED_TOKENS, *lengths) + 1]
    curves = [n for n in lengths if n in CURVES and (copies if reach is None else reach)]
    settings = {
        "data_sha256": corpus.sha256,
        "methods": [arm.label for arm in entries],
        "lengths": lengths,
        "seeds": seeds,
        "recipe": recipe.record(),
        "config": config.record(),
        "targets": len(held_out) - 1,
    }
    result = Comparison(
        [], json.loads(json.dumps(settings)), corpus.provenance(), environment(device)
    )
    folder, models = None if out is None else Path(out).expanduser(), dict[str, Transformer]()

    def measure(arm: Arm, length: int, seed: int, key: str) -> dict[str, Any]:
        base, seeded = bases[arm.label], replace(arm.recipe, seed=seed)
        if (name := checksum(base, seeded, code_of(base))) not in models:
            run = folder and _place(folder, base, seeded, name)
            trained = train_model(
                corpus, base, seeded, out=run, device=device, score_every=0, progress=progress
            )
            models[name] = trained.model
        model = models[name].with_position(arm.method, length, arm.config.position_options)
        bits = perplexity(model, held_out, length).bits_per_token
        curve = reaching.reach(model, held_out, samples=16) if length in curves else None
        shape = (curve.distances, curve.saved) if curve else ([], [])
        return vars(Row(arm.method, length, seed, bits, arm.options, *shape, key))

    with nullcontext() if folder is None else COMPARISON.claim(folder, result.record(), _MAY_GROW):
        journal = _journal(folder, result)
        for seed in range(recipe.seed, recipe.seed + seeds):
            models.clear()
            jobs = {
                _key(arm.config, arm.options, n, seed, len(held_out) - 1, n in curves): (arm, n)
                for arm, n in product(entries, lengths)
            }
            new = progress and not jobs.keys() <= journal.record["measurements"].keys()
            for key, job in progress_bar(jobs.items(), f"seed {seed}", new):
                result.rows.append(Row(**journal.remember(key, measure, *job, seed, key)))
    return result


def usual_methods(recipe: Recipe) -> Sequence[str]:
    return FOR_A_COPIER if recipe.drill_steps or recipe.drill_rows else METHODS


def _key(config: Config, *more: Any) -> str:
    return checksum(json.dumps([config.record(), code_of(config), *more], sort_keys=True))


def _place(folder: Path, config: Config, recipe: Recipe, name: str) -> Path:
    """A model's folder. If another of the same method came first, it ends in a checksum."""
    plain = Run(folder / f"{config.position}-seed{recipe.seed}")
    return plain.folder if plain.suits(config, recipe) else folder / f"{plain.folder.name}-{name}"


def _journal(folder: Path | None, asked: Comparison) -> Journal:
    """Of the folder's rows. It keeps those that are not asked for now, unless one replaces them."""
    kept = asked if folder is None else Comparison.read(folder)
    then, rows = kept.settings, dict[tuple[str, int, int], Row]()
    for row in kept.rows:
        if not row.key:  # version 1 has no checksums, and no record of a reader's own code
            with suppress(InputError):
                config = for_method(Config(**then["config"]), row.method)
                key = _key(config, {}, row.length, row.seed, then["targets"], False)
                row = row if code_of(config) else replace(row, key=key)
        rows[row.label, row.length, row.seed] = row

    def save(new: dict[str, Any]) -> None:
        assert folder is not None
        rows[Row(**new).label, new["length"], new["seed"]] = Row(**new)
        now = asked.settings | {
            "methods": list(dict.fromkeys(kept.methods + asked.methods)),
            "lengths": sorted({*kept.lengths, *asked.lengths}),
            "seeds": max(then["seeds"], asked.settings["seeds"]),
        }
        COMPARISON.write(folder, replace(asked, rows=list(rows.values()), settings=now).record())

    known = {row.key: vars(row) for row in rows.values()}
    return Journal(COMPARISON, folder, {"measurements": known}, save)


def _lengths_that_fit(
    lengths: Sequence[int] | None, usual: list[int], corpus: Data, targets: int
) -> list[int]:
    """The lengths asked for, in order. The default ones stop where the held-out text does."""
    if lengths is None:
        lengths = usual[:2] + [n for n in usual[2:] if n <= min(targets, SCORED_TOKENS)]
        if lengths[-1] <= targets < min(usual[-1], SCORED_TOKENS):
            log.warning("%s is short, so the lengths stop at %s.", corpus.name, f"{lengths[-1]:,}")
    if not lengths:
        raise InputError("There are no lengths to score. Name some, such as 128,1024.")
    for length in lengths:
        check_length("A length", length)
    longest = max(lengths)
    if longest > targets:
        needed = (longest + 1) * (4 if longest <= SCORED_TOKENS else 10)
        unit, more = "bytes", f"a text of {needed:,} bytes or more"
        if isinstance(corpus, Music):
            unit, more = "tokens", "more pieces"
        raise InputError(
            f"{corpus.name} is too short for a length of {longest:,}: its held-out part has "
            f"{max(targets, 0):,} {unit} to score.\nGive {more}, or shorter --lengths."
        )
    return sorted({int(length) for length in lengths})
