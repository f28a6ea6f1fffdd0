"""Extending a saved model: LoRA, and PSC if it is named, on long documents."""

import logging
import os
import warnings
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from minipos.data.corpora import Corpus
from minipos.data.packing import Packed, pack, pack_chats, unmasked
from minipos.devices import half_precision
from minipos.errors import InputError, check_count, is_out_of_memory
from minipos.evaluate.losses import Score, perplexity
from minipos.loading import Source, open_model
from minipos.model import Config, Transformer
from minipos.model.fast.checkpointing import Checkpointing
from minipos.model.fast.nf4 import codec
from minipos.position import Factors, Options
from minipos.pretrained.files import is_hub_id
from minipos.storage.folders import write_atomically
from minipos.train import distributed
from minipos.train.loop import check_training, fit
from minipos.train.lora import LoRA
from minipos.train.memory import capacity, estimate_memory
from minipos.train.recipe import FINETUNE, Recipe, preset
from minipos.train.tuned import TUNED, TunedRun, adapt
from minipos.train.watch import check_watching, every, watching

log = logging.getLogger(__name__)


class Tuned(NamedTuple):
    model: Transformer
    losses: list[float]  # one for each step taken, in nats a token
    before: float | None  # held-out perplexity under the new method, before any step
    after: float | None


def finetune(
    source: Source,
    corpus: Corpus,
    position: str | None = None,
    context: int | None = None,
    recipe: Recipe | str = FINETUNE,
    *,
    out: str | os.PathLike[str],
    options: Options | None = None,
    factors: Factors | Source | None = None,
    lora: LoRA | None = None,
    drop_window: bool = False,
    nf4: bool = False,
    offload: bool = False,
    keep_every: int = 1,
    shard: bool = False,
    held_out_windows: int = 2,
    minutes: float | None = None,
    save_every: int = 20,
    score_every: int | None = None,
    tensorboard: bool = False,
    force: bool = False,
    dtype: torch.dtype | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Tuned:
    """Fine-tune a saved model under a new method and context, into the run folder `out`.

    The same call resumes it, on any device and with any number of `torchrun` processes. If the
    corpus is JSON Lines of `messages`, they go into the chat template, and only answers are scored.

    Args:
        recipe: "short", which is `FINETUNE`; "paper", which is `PAPER`; or a changed copy of one.
        drop_window: give a model with a sliding window, such as Mistral 7B, full attention.
        nf4: hold the frozen layers in four bits.
        offload: keep each layer's input in host memory, not the GPU's.
        keep_every: keep only every nth layer's input, and compute the others again.
        shard: divide the frozen layers among the processes.
        held_out_windows: how many to score before and after; 0 for none.
        minutes: save and stop after training for this long.
        score_every: steps between scores of one held-out window, for the log that `read_log` opens.
            By default `save_every`, unless `held_out_windows` is 0.
        force: start even if the memory estimate says that the run will not fit.
        dtype: of the frozen weights. By default, half precision on CUDA and float32 elsewhere.
    """
    _check_rate(recipe := preset(recipe))
    world, base, lora = distributed.World.from_environment(), open_model(source), lora or LoRA()
    config = base.config().without_window() if drop_window else base.config()
    config, tokenizer = config.with_position(position, context, options, factors), base.tokenizer()
    context = config.geometry.context
    check_count("held_out_windows", held_out_windows, least=0)
    checkpointing = Checkpointing(offload, keep_every)
    if shard and (nf4 or keep_every > 1 or world.size == 1):
        raise InputError(
            "--shard needs several processes under torchrun, and no --nf4 or --keep-every."
        )
    if nf4:
        codec()
    scored = max(held_out_windows, 1) * context + 1
    if corpus.chats:  # the template has a BOS of its own, if the model needs one
        seen, held_out = (pack_chats(some, tokenizer, context) for some in corpus.chats)
        packed, held_out = Packed(seen), held_out[:scored]
    else:
        packed = Packed(pack(corpus, tokenizer), tokenizer.bos)
        held_out = tokenizer.tokenize(corpus.parts()[1], scored)
    check_training(packed.tokens, config, save_every, minutes)
    check_watching(score_every, tensorboard, out)
    usual = save_every if held_out_windows else 0
    due = every(usual if score_every is None else score_every, recipe.steps)

    def held_out_perplexity(model: Transformer) -> float | None:
        if len(held_out) < 2 or not held_out_windows:
            return None
        tokens, targets = unmasked(held_out, config.vocab_size)
        return Score(
            perplexity(model, tokens, stride=context, bos=packed.bos).losses[targets >= 0]
        ).perplexity

    with world.gather(device) as device:
        dtype = dtype or (half_precision(device) if device.type == "cuda" else torch.float32)
        plan = {"lora": lora, "batch_size": recipe.batch_size, "nf4": nf4, "offload": offload}
        plan |= {"keep_every": keep_every, "shards": world.size if shard else 1}
        _check_memory(config, dtype, device, plan, force)
        run = TunedRun(Path(out), open_model)
        settings = {
            "base_sha256": base.fingerprint(),
            "data_sha256": corpus.sha256,
            "config": config.record(),
            "recipe": recipe.record(),
            "lora": asdict(lora),
            "nf4": nf4,
            "held_out_windows": held_out_windows,
        }
        record = {"settings": settings, "data": corpus.provenance(), **_where(source, run.folder)}
        with run.hold(record, config) if world.leads else nullcontext():
            note = run.note if world.leads else lambda **_: None
            note(**_where(source, run.folder))  # the base may have moved since the run began
            if world.leads:
                run.keep_sketch(corpus.parts()[0])
            world.wait()
            try:
                loaded = base.model(torch.device("cpu") if shard else device, dtype, nf4=nf4)
                model = adapt(loaded, config, lora, recipe.seed)
                del loaded  # or it would keep the whole weights that sharding replaces
                if shard:
                    distributed.shard(model, device)
                model.checkpointing = checkpointing
                before = TUNED.read(run.folder).get("before")
                if world.total(before is None):
                    before = held_out_perplexity(model)
                    note(before=before)
                folder, logs = run.folder if world.leads else None, {"tensorboard": tensorboard}
                with watching(
                    model, held_out, context, due, folder, bos=packed.bos, **logs
                ) as watch:
                    losses = fit(
                        model,
                        packed,
                        recipe,
                        run=run,
                        save_every=save_every,
                        minutes=minutes,
                        team=world,
                        watch=watch,
                        progress=progress,
                    )
                after = held_out_perplexity(model)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                raise InputError(
                    f"Out of memory. The last checkpoint in {run.folder} is kept.\n"
                    f"{_advice(device, plan)} A change of settings needs a new --out."
                ) from None
            note(after=after, steps=len(losses))
            if world.leads:
                rows = "".join(f"{step},{loss}\n" for step, loss in enumerate(losses, start=1))
                write_atomically(run.folder / "losses.csv", f"step,loss\n{rows}".encode())
    return Tuned(model, losses, before, after)


def _check_rate(recipe: Recipe) -> None:
    if (recipe.learning_rate, recipe.final_rate) == (Recipe.learning_rate, Recipe.final_rate):
        warnings.warn(
            f"This recipe has Recipe's default learning rate of {recipe.learning_rate:g}, which is "
            f"for training from scratch: {recipe.learning_rate / FINETUNE.learning_rate:g} times "
            "that for fine-tuning. To change only the steps, leave out the recipe and give "
            f"steps={recipe.steps}.",
            stacklevel=5,  # the caller of minipos.finetune
        )


def _where(source: Source, folder: Path) -> dict[str, str | None]:
    if is_hub_id(source):
        return {"base": str(source), "base_from_here": None}
    base, folder = Path(source).expanduser().resolve(), folder.resolve()
    relative = os.path.relpath(base, folder) if base.drive == folder.drive else base
    return {"base": str(base), "base_from_here": Path(relative).as_posix()}


def _check_memory(
    config: Config, dtype: torch.dtype, device: torch.device, plan: dict[str, Any], force: bool
) -> None:
    memory = estimate_memory(config, dtype, **plan, device_type=device.type)
    if not memory.learning:
        raise InputError("Nothing would learn. Give LoRA a target, or add psc to the method.")
    log.info("Memory, estimated: %s. The device has %.1f GiB.", memory, capacity(device))
    for need, place in [(memory.total, device), (memory.host, torch.device("cpu"))]:
        if need > capacity(place) and not force:
            raise InputError(
                f"This run needs about {need:.1f} GiB, and {place} has {capacity(place):.1f}.\n"
                f"{_advice(device, plan)} --force starts it anyway."
            )


def _advice(device: torch.device, plan: dict[str, Any]) -> str:
    ways = {
        "--batch-size 1 with more --accumulate": plan["batch_size"] > 1,
        "--nf4": not plan["nf4"] and plan["shards"] == 1,
        "--offload": not plan["offload"] and device.type == "cuda",
        "--keep-every 4": plan["keep_every"] < 4 and plan["shards"] == 1,
        "a shorter --context": True,
    }
    return f"Try {', or '.join(way for way, helps in ways.items() if helps)}."
