"""`minipos compare`."""

from pathlib import Path
from typing import Annotated

import typer

import minipos
from minipos.cli import options, training
from minipos.data.corpora import BUILT_IN
from minipos.evaluate.arms import arms
from minipos.evaluate.comparison import BASELINE, METHODS, usual_methods
from minipos.evaluate.results import COMPARISON
from minipos.position import parse_method


def compare(
    data: Annotated[
        str | None,
        typer.Argument(metavar="[DATA]", help=f"{options.EITHER_HELP} By default, {BUILT_IN}."),
    ] = None,
    methods: Annotated[
        str,
        typer.Option(help="Position methods, with commas between.", show_default="the recipe's"),
    ] = ", ".join(METHODS),
    lengths: Annotated[
        str | None,
        typer.Option(help="Lengths to score, such as 128,1024. By default, the recipe's."),
    ] = None,
    steps: training.Steps = minipos.Recipe.steps,
    seeds: Annotated[int, typer.Option(help="How many seeds to train each model with.")] = 1,
    out: options.Out = None,
    factors: options.Factors = None,
    trained_length: options.TrainedLength = minipos.Config.trained_length,
    batch_size: training.BatchSize = minipos.Recipe.batch_size,
    learning_rate: options.LearningRate = minipos.Recipe.learning_rate,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
    recipe: training.Recipe = training.Preset.PLAIN,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            *("--sweep", "--option"),
            help="Values to compare, like rerope.window=32,64 or base=100,1000. May be repeated.",
        ),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Give each method's difference from this one.")
    ] = None,
    reach: Annotated[
        bool | None, typer.Option(help="Draw forgetting curves too. By default, under copy.")
    ] = None,
    table: Annotated[
        list[Path] | None, typer.Option(help="Write the table to this .csv, .tex or .md file too.")
    ] = None,
    figure: options.Figure = None,
    width: training.Width = minipos.Config.width,
    layers: training.Layers = minipos.Config.layers,
    heads: training.Heads = minipos.Config.heads,
    mlp_width: training.MlpWidth = minipos.Config.mlp_width,
    base: training.Base = minipos.Config.base,
    held_out: options.HeldOut = None,
    command: typer.Context = None,  # type: ignore[assignment]
) -> None:
    """Train on short windows, and score each position method on long ones."""
    options.check_png(figure)
    for file in table or ():
        minipos.Table.check_file(file)
    config = minipos.Config(
        trained_length=trained_length,
        width=width,
        layers=layers,
        heads=heads,
        mlp_width=mlp_width,
        base=base,
    )
    plan = training.recipe(
        command, recipe, steps=steps, batch_size=batch_size, learning_rate=learning_rate
    )
    names = options.items(methods) if training.typed(command, "methods") else [*usual_methods(plan)]
    reads = None if lengths is None else options.lengths(lengths)
    corpus = minipos.load_data(data, encoding, held_out)
    if out is None:  # named after what cannot grow, unless release 0.1 began it under another name
        job = [corpus.sha256, names, reads, seeds, trained_length, plan.steps, plan.batch_size]
        given = [config.with_position(factors=factors).position_options] if factors else []
        old = options.folder(None, "compare", *job, learning_rate, *given)
        new = options.folder(None, "compare", corpus.sha256, config.record(), plan.record())
        plain = config == minipos.Config(trained_length=trained_length) and not plan.drill_steps
        out = old if plain and old.exists() else new
    if factors is not None:
        config = config.with_position(factors=factors)
        names = names + ["longrope"] * ("longrope" not in ",".join(names).lower())
    if baseline and "(" not in baseline:
        names = [*names, baseline := str(parse_method(baseline))]
    labels = [arm.label for arm in arms(names, sweep, config, plan)]
    if baseline and baseline not in labels:
        raise minipos.InputError(f"--baseline must be one of: {'; '.join(labels)}.")
    out = out.expanduser()
    result = minipos.compare(
        corpus,
        names,
        reads,
        seeds=seeds,
        config=config,
        recipe=plan,
        sweep=sweep,
        reach=reach,
        out=out,
        device=device,
    )

    results, figure = out / COMPARISON.file, figure or out / "results.png"
    minipos.plot.save_comparison(result, figure)
    tables = [result.table()] + [result.table("reach")] * any(row.saved for row in result.rows)
    tables += [result.against(baseline)] if baseline else []
    for file in table or ():
        tables[0].write(file)
        if baseline:
            tables[-1].write(file.with_stem(f"{file.stem}-differences"))
    lines = [
        f"Trained at length {trained_length:,} for {plan.steps:,} steps, and scored on the same "
        f"{result.settings['targets']:,} held-out {result.unit}s of {corpus.name}."
    ]
    if BASELINE in result.methods:
        lines.append(
            f"{BASELINE} is the baseline: each layer sees only the last {trained_length:,} "
            f"{result.unit}s."
        )
    lines += [*(f"\n{each}" for each in tables), f"\nResults: {results}", f"Figure:  {figure}"]
    record = {**result.record(), "path": str(results), "figure": str(figure)}
    if baseline:
        record["differences"] = tables[-1].records
    options.report(as_json, record, "\n".join(lines))
