"""Run by a kernel as it starts, so that notebooks which train the default model do so only once.

The run goes in $SHARED_RUNS, where the next notebook finds it finished. This waits for the notebook
to import minipos, since its set-up cell must come before torch.
"""


def _share_the_default_model(_cell):
    import os
    import sys

    if not (minipos := sys.modules.get("minipos")):
        return
    events = sys.modules["IPython"].get_ipython().events
    events.unregister("post_run_cell", _share_the_default_model)
    train, default = minipos.train_model, (minipos.Config(), minipos.Recipe())

    def train_model(corpus, config=None, recipe=None, **more):
        if (config or default[0], recipe or default[1]) == default and more == {"device": "cpu"}:
            more |= {"out": f"{os.environ['SHARED_RUNS']}/{corpus.sha256}", "score_every": 0}
        return train(corpus, config, recipe, **more)

    minipos.train_model = train_model


get_ipython().events.register("post_run_cell", _share_the_default_model)  # noqa: F821
