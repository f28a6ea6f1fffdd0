"""Every experiment that `minipos reproduce` knows: each file's `EXPERIMENT` or `EXPERIMENTS`."""

import pkgutil
from importlib import import_module

from minipos.course import experiments
from minipos.course.experiments.recording import Experiment
from minipos.errors import InputError, did_you_mean

_found = list[Experiment]()
for _file in pkgutil.iter_modules(experiments.__path__):
    _names = vars(import_module(f"{experiments.__name__}.{_file.name}"))
    _found += _names.get("EXPERIMENTS", [_names["EXPERIMENT"]] if "EXPERIMENT" in _names else ())
EXPERIMENTS = {each.name: each for each in sorted(_found, key=lambda each: each.name)}


def find_experiment(name: str) -> Experiment:
    if name not in EXPERIMENTS:
        raise InputError(
            f"There is no experiment called '{name}'.{did_you_mean(name, EXPERIMENTS)}\n"
            "`minipos reproduce` with no name lists them."
        )
    return EXPERIMENTS[name]
