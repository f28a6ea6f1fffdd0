"""A Sphinx extension for the ways from a page to a running notebook: buttons and downloads."""

from pathlib import Path
from typing import Any

import nbformat

from book.address import ROOT, addressed, find_address, read_address
from book.bundle import NAME, build_bundle, number_of
from book.downloads import build_wheel
from book.filling import with_references
from book.slides import links, write_slides

MARK, SLIDES = "<!-- ways to run -->", "<!-- slides -->"
BRANCH = "colab"
"""Colab opens a notebook from GitHub, so the workflow keeps copies with the address here."""


def on_github(address: str) -> bool:
    return address.startswith("https://github.com/")


def add_buttons(app: Any, config: Any) -> None:
    address, theme = find_address(ROOT), config.html_theme_options
    theme["repository_url"] = address if on_github(address) else ""
    if on_github(address):
        theme["use_repository_button"] = True
        theme["launch_buttons"]["colab_url"] = "https://colab.research.google.com"
        if not read_address(ROOT):  # or else `make address` has written it into the notebooks
            theme["repository_branch"] = BRANCH


def ways_to_run(address: str, wheel: str) -> str:
    download = '<a href="../{0}" download>{0}</a>'.format
    ways = [
        "- **On Colab:** press the rocket at the top of a chapter, and choose *Colab*."
        if on_github(address)
        else "- **On Colab:** upload a notebook from that download"
        + ("." if address else f", and then {download(wheel)} in the *Files* pane.")
    ]
    at_home = (
        f"- **On your own machine:** unpack {download(f'{NAME}.zip')}, and start Jupyter in it. It "
        "holds every chapter, the assignments and the library."
    )
    ways.insert(on_github(address), at_home)
    return "\n".join(ways) + f"\n\nThe source is at <{address}>." * address.startswith("https")


def fill(app: Any, page: str, source: list[str]) -> None:
    address = find_address(ROOT)
    if page.startswith("notebooks/"):
        notebook = addressed(ROOT / f"{page}.ipynb", address)
        first = notebook.cells[0]
        first.source = first.source.replace("# ", f"# {number_of(page)}. ", 1)
        for cell in notebook.cells:  # it folds the cell on Colab, and means nothing here
            cell.source = cell.source.removeprefix("# @title Solution\n")
        source[0] = nbformat.writes(notebook)
    elif SLIDES in source[0]:
        source[0] = source[0].replace(SLIDES, f"The decks, by chapter: {links()}.")
    elif MARK in source[0]:
        source[0] = source[0].replace(MARK, ways_to_run(address, build_wheel(app.outdir).name))


def write_downloads(app: Any, error: Exception | None) -> None:
    if error:
        return
    address, here = find_address(ROOT), "They are all in [this folder](../README.md)."
    for copy in Path(app.outdir).glob("_sources/notebooks/*.ipynb"):  # the download button's
        nbformat.write(addressed(copy, address), copy)
    write_slides(Path(app.outdir, "slides"))
    bundle = Path(app.outdir, f"{NAME}.zip")
    build_bundle(bundle, address, lambda page: with_references(page).replace(MARK, here))


def setup(app: Any) -> dict[str, bool]:
    app.connect("config-inited", add_buttons)
    app.connect("source-read", fill)
    app.connect("build-finished", write_downloads)
    return {"parallel_read_safe": True}
