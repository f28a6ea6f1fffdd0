"""Figures, the slider and source listings. Only this package knows matplotlib and ipywidgets."""

import inspect

from matplotlib.figure import Figure

from minipos.errors import explained
from minipos.plot.angles import angle_histograms, disturbance_by_pair
from minipos.plot.figures import (
    comparison,
    loss_by_position,
    runs,
    save_comparison,
    score_by_position,
    training_loss,
)
from minipos.plot.listing import source
from minipos.plot.music import piano_roll, player
from minipos.plot.reach import forgetting
from minipos.plot.retrieval import passkey
from minipos.plot.sectors import kernels
from minipos.plot.sliders import slider
from minipos.plot.style import colour, line_style, save, use_style

__all__ = ["Figure"]
for _name, _function in list(globals().items()):
    if inspect.isfunction(_function) and _function is not explained:
        __all__.append(_name)
        globals()[_name] = explained(_function)
        globals()[_name].__module__ = __name__  # where pickle will look for it
