"""For nbval, whose kernels inherit this environment."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["TQDM_DISABLE"] = "1"  # stored notebooks hold no progress bars
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # or reading a local task would report to the Hub

SHARED_RUNS = TemporaryDirectory()
os.environ["SHARED_RUNS"] = SHARED_RUNS.name
os.environ["PYTHONSTARTUP"] = str(Path(__file__).parents[1] / "tests/book/sharing.py")

collect_ignore = ["assignments"]  # masters hold no outputs; tests/course/grading runs them
