"""Corpora by name: one that is built in, and others that are fetched on first use."""

import hashlib
import logging
import math
import os
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from minipos.data.chat import Conversation
from minipos.data.fetching import Source, fetch
from minipos.data.overlap import sketch, was_in
from minipos.data.split import SCORED_TOKENS, split_text
from minipos.data.text import JOIN, read_documents
from minipos.errors import InputError, did_you_mean

BUILT_IN = "python-reference"

log = logging.getLogger(__name__)

_GITHUB = "https://raw.githubusercontent.com"
_WIKITEXT = (
    f"{_GITHUB}/pytorch/examples/77f55b912142e11fcfdf5b530231fb9c52f181e8"
    "/word_language_model/data/wikitext-2"
)
NAMED: dict[str, tuple[Source, ...]] = {
    "tinyshakespeare": (
        Source(
            "input.txt",
            f"{_GITHUB}/karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e"
            "/data/tinyshakespeare/input.txt",
            "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
        ),
    ),
    "wikitext-2": (
        Source(
            "valid.txt",
            f"{_WIKITEXT}/valid.txt",
            "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
        ),
        Source(
            "test.txt",
            f"{_WIKITEXT}/test.txt",
            "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
        ),
    ),
    "war-and-peace": (
        Source(
            "2600-0.txt",
            f"{_GITHUB}/GITenberg/War-and-Peace_2600/fa22ab90f00f627e83d14acabe32d91602d2365d"
            "/2600-0.txt",
            "6cbcc5ca5e590fb9ace161a5b93e4ecf280d7118104be0d63b686c004cfa70ae",
        ),
    ),
}
NAMED["gutenberg-books"] = (
    *NAMED["war-and-peace"],
    Source(
        "14263-8.txt",
        f"{_GITHUB}/GITenberg/Katrine--A-Novel_14263/cda5284ad5c11e1928cd4c133c0726c1592bea08"
        "/14263-8.txt",
        "07adaae07bf56313cb771132b725a32054d45a83eb5664f54798beb6cbb6a7fe",
    ),
    Source(
        "11-0.txt",
        f"{_GITHUB}/GITenberg/Alice-s-Adventures-in-Wonderland_11"
        "/7f18748e114b994d5d9454d5793581bc0b9cf9d7/11-0.txt",
        "49a0b2726606e1290ac03a63978fa1dd1bd38a8d805704d98265f393533ea094",
    ),
    Source(
        "84-0.txt",
        f"{_GITHUB}/GITenberg/Frankenstein_84/c98a483bd1f34e7366126b81bcedd1a6faee636e/84-0.txt",
        "c29a4f56dd91aa894a3f17d5f96b356ccb499e3e2c5a27964de911845e39efab",
    ),
)


@dataclass(frozen=True, repr=False)
class Corpus:
    """A text, and where it came from."""

    name: str
    text: str
    sources: tuple[Source, ...] = ()
    starts: tuple[int, ...] = (0,)  # where each document begins in the text
    held_out: str | None = None  # a text to score on. None means that the end of `text` is
    chats: tuple[tuple[str, ...], tuple[str, ...]] | None = None  # to train on, and held out

    @classmethod
    def of(cls, name: str, documents: list[str], sources: tuple[Source, ...] = ()) -> "Corpus":
        """The documents, joined by blank lines."""
        starts = accumulate((len(document) + len(JOIN) for document in documents[:-1]), initial=0)
        kept, chats = len(documents) - math.ceil((len(documents) - 1) / 10), None
        if any(isinstance(document, Conversation) for document in documents):
            chats = tuple(documents[:kept]), tuple(documents[kept:])
        return cls(name, JOIN.join(documents), sources, tuple(starts), chats=chats)

    def __repr__(self) -> str:
        return f"Corpus({self.name!r}, {len(self.text):,} characters)"

    @property
    def sha256(self) -> str:
        """Of the text in UTF-8, so the same however its file was saved."""
        apart = "" if self.held_out is None else f"\0{self.held_out}"
        apart += "\0chats" if self.chats else ""
        return hashlib.sha256((self.text + apart).encode()).hexdigest()

    def parts(self) -> tuple[str, str]:
        """The text to train on, and the text that is held out."""
        if self.chats:
            return JOIN.join(self.chats[0]), JOIN.join(self.chats[1])
        return split_text(self.text) if self.held_out is None else (self.text, self.held_out)

    def documents(self) -> list[str]:
        ends = [start - len(JOIN) for start in self.starts[1:]]
        return [self.text[start:end] for start, end in zip(self.starts, [*ends, None], strict=True)]

    def holding_out(
        self, which: str | os.PathLike[str] | None, encoding: str | None = None
    ) -> "Corpus":
        """Hold out "each", the last tenth of every document; or a text of your own, by its path.

        Most scores read only the start of the held-out text, so that has a share of each tenth.
        """
        if which in (None, "end") or (which == "each" and self.chats):
            return self
        if which != "each":
            other = load_corpus(which, encoding)
            if was_in(other.text, sketch(self.text)):
                log.warning("%s is also in the training text, so its scores flatter.", other.name)
            mine, theirs = (sum(x.chats or (tuple(x.documents()),), ()) for x in (self, other))
            return replace(self, held_out=other.text, chats=self.chats and (mine, theirs))
        cuts = [(text, len(text) - len(text) // 10) for text in self.documents()]
        share = max(SCORED_TOKENS // len(cuts), 512)
        heads = [text[cut : cut + share] for text, cut in cuts]
        held_out = JOIN.join(filter(None, heads + [text[cut + share :] for text, cut in cuts]))
        kept = Corpus.of(self.name, [text[:cut] for text, cut in cuts], self.sources)
        return replace(kept, held_out=held_out)

    def provenance(self) -> dict[str, Any]:
        return {"name": self.name, "sha256": self.sha256, "sources": list(map(vars, self.sources))}


def load_corpus(data: str | os.PathLike[str] | None = None, encoding: str | None = None) -> Corpus:
    """The text of a file, a folder or a named corpus; by default, the built-in one.

    A path that exists wins over a corpus of the same name.
    """
    if data is None:
        return Corpus(BUILT_IN, _python_reference())
    if not str(data).strip():
        raise InputError("The data's name is empty. Give a file, a folder or a named corpus.")
    path, name = Path(data).expanduser(), str(data).lower()
    if os.path.exists(path):
        return Corpus.of(path.resolve().name, read_documents(path, encoding))
    if name == BUILT_IN:
        return load_corpus()
    if name in NAMED:
        texts = [text for source in NAMED[name] for text in read_documents(fetch(name, source))]
        return Corpus.of(name, texts, NAMED[name])
    names = [BUILT_IN, *NAMED]
    raise InputError(
        f"There is no file, folder or corpus called '{data}'.{did_you_mean(name, names)}\n"
        f"Check the path, or name one of: {', '.join(names)}."
    )


def _python_reference() -> str:
    """Python's language reference, as `help()` shows it, with each paragraph once.

    Its topics quote whole sections of each other, which would put held-out text into training.
    """
    paragraphs = (part for name in sorted(topics) for part in topics[name].split("\n\n"))
    unique = {" ".join(part.split()): part.strip("\n") for part in paragraphs if part.strip()}
    return "\n\n".join(unique.values()) + "\n"
