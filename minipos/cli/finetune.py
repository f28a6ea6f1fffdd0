"""`minipos finetune`."""

from dataclasses import replace
from enum import StrEnum
from typing import Annotated

import typer

import minipos
from minipos.cli import options, training
from minipos.data.loading import load_text
from minipos.errors import check_count
from minipos.train.distributed import World
from minipos.train.recipe import FINETUNE, preset


class Preset(StrEnum):
    SHORT = "short"
    PAPER = "paper"


def finetune(
    source: options.Model,
    data: options.Data,
    out: options.RunFolder,
    position: Annotated[
        str | None, typer.Option(help="Such as yarn+psc. By default, the model's own.")
    ] = None,
    context: Annotated[
        int | None, typer.Option(help="The length to train at. By default, the model's own.")
    ] = None,
    recipe: Annotated[
        Preset, typer.Option(help="short is 200 steps of one window; paper, 3,000 of 16.")
    ] = Preset.SHORT,
    steps: Annotated[int | None, typer.Option(help="By default, the recipe's.")] = None,
    batch_size: Annotated[int, typer.Option(help="Windows in one pass of one process.")] = 1,
    accumulate: Annotated[
        int | None, typer.Option(help="Passes that each process adds up in a step.")
    ] = None,
    learning_rate: options.LearningRate = FINETUNE.learning_rate,
    seed: Annotated[int, typer.Option(help="Fixes the new weights and the order of windows.")] = 0,
    rank: Annotated[int, typer.Option(help="LoRA's rank.")] = minipos.LoRA.rank,
    alpha: Annotated[float, typer.Option(help="LoRA's alpha.")] = minipos.LoRA.alpha,
    targets: Annotated[
        str, typer.Option(help="LoRA's matrices. There are also gate, up and down.")
    ] = ",".join(minipos.LoRA.targets),
    drop_window: Annotated[
        bool, typer.Option("--drop-window", help="Give a sliding-window model full attention.")
    ] = False,
    nf4: options.Nf4 = False,
    offload: Annotated[
        bool, typer.Option("--offload", help="Keep layers' inputs in host memory.")
    ] = False,
    shard: Annotated[
        bool, typer.Option("--shard", help="Under torchrun, divide the base among the GPUs.")
    ] = False,
    minutes: Annotated[
        float | None, typer.Option(help="Save and stop after training for this long.")
    ] = None,
    save_every: options.SaveEvery = 20,
    held_out_windows: Annotated[int, typer.Option(help="Scored before and after.")] = 2,
    force: Annotated[
        bool, typer.Option("--force", help="Start even if the run is not expected to fit.")
    ] = False,
    option: options.Option = None,
    factors: options.Factors = None,
    encoding: options.Encoding = None,
    dtype: Annotated[
        options.Precision | None,
        typer.Option(help="Of the base. By default, half precision on CUDA, or else float32."),
    ] = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
    held_out: options.HeldOut = None,
    score_every: training.ScoreEvery = None,
    tensorboard: training.TensorBoard = False,
    keep_every: Annotated[
        int, typer.Option(help="Keep only every nth layer's input, and compute the others again.")
    ] = 1,
) -> None:
    """Extend a model's context with LoRA, and with PSC if the method names it."""
    world, named = World.from_environment(), preset(recipe)
    check_count("--batch-size", batch_size)
    if accumulate is None:  # as many as bring a step up to the recipe's windows
        accumulate = -(-named.accumulate // (batch_size * world.size))
    check_count("--accumulate", accumulate)
    plan = replace(
        named,
        steps=named.steps if steps is None else steps,
        batch_size=batch_size,
        accumulate=accumulate * world.size,
        learning_rate=learning_rate,
        seed=seed,
    )
    tuned = minipos.finetune(
        source,
        load_text(data, encoding, held_out),
        position,
        context,
        plan,
        out=out,
        options=options.by_part(option),
        factors=factors,
        lora=minipos.LoRA(rank=rank, alpha=alpha, targets=options.items(targets)),
        drop_window=drop_window,
        nf4=nf4,
        offload=offload,
        keep_every=keep_every,
        shard=shard,
        held_out_windows=held_out_windows,
        minutes=minutes,
        save_every=save_every,
        score_every=score_every,
        tensorboard=tensorboard,
        force=force,
        dtype=options.precision(dtype),
        device=device,
    )
    if not world.leads:
        return

    config, figure = tuned.model.config, out.expanduser() / "losses.png"
    minipos.plot.save(
        minipos.plot.training_loss({config.position: tuned.losses}, minipos.plot.Figure()), figure
    )
    result, text = options.training_summary(config.position, tuned.losses, out)
    result |= {"before": tuned.before, "after": tuned.after, "figure": str(figure)}
    result["finished"] = len(tuned.losses) == plan.steps
    lines = [text, f"Figure: {figure}"]
    if tuned.before and tuned.after:
        lines.append(
            f"Held-out perplexity at {config.geometry.context:,}: {tuned.before:.3f} before, "
            f"{tuned.after:.3f} after."
        )
    if not result["finished"]:
        lines.append(f"Time ran out. The same command goes on to step {plan.steps:,}.")
    options.report(as_json, result, "\n".join(lines))
