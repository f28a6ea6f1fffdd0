"""`minipos reproduce`."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import minipos
from minipos.cli import options
from minipos.course.experiments.catalogue import EXPERIMENTS, find_experiment
from minipos.course.experiments.summary import summary


def reproduce(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="An experiment. Leave it out for a list.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder in which to write NAME.json.")] = Path(
        "data"
    ),
    data: Annotated[
        str | None,
        typer.Option(help="A copy of its text, or another text, in place of a download."),
    ] = None,
    benchmark: Annotated[
        str | None, typer.Option(help="A copy of the questions or books that it is scored on.")
    ] = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Run one of the book's recorded experiments again."""
    if name is None:
        rows = [
            f"{e.name:19} {'a GPU' if e.needs else f'{e.minutes} min':>7}  {e.summary}"
            for e in EXPERIMENTS.values()
        ]
        summaries = {name: experiment.summary for name, experiment in EXPERIMENTS.items()}
        options.report(as_json, {"experiments": summaries}, "\n".join(rows))
        return
    file = find_experiment(name).record(out, data, device, benchmark)
    record = minipos.recorded(name, out)
    with TemporaryDirectory() as alone:  # so that no other file in `out` can spoil the verdicts
        shutil.copy(file, alone)
        verdicts = minipos.scoreboard(alone).of(name)
    parts = [summary(record["results"]), *map(str, verdicts), f"Result: {file}"]
    options.report(as_json, {**record, "path": str(file)}, "\n\n".join(parts))
