"""The README, the docs and their fenced blocks."""

import re

import pytest
from outside import ROOT
from parts import part

PAGES = [
    *(ROOT / f"{name}.md" for name in ["README", "CONTRIBUTING", "CHANGELOG"]),
    *sorted(ROOT.glob("docs/*.md")),
]


def fences(page):
    """The language and the text of each block."""
    return re.findall(r"(?ms)^ *```([^\n]*)\n(.*?)^ *```$", page.read_text())


def blocks(language, pages=PAGES):
    return [text for page in pages for kind, text in fences(page) if kind == language]


def examples(language, but=()):
    """CI always runs the README's. `but` names pages to leave out."""
    return [
        pytest.param(
            text, id=f"{page.stem}-{number}", marks=[] if page.stem == "README" else part("docs")
        )
        for page in PAGES
        if page.stem not in but
        for number, text in enumerate(blocks(language, [page]))
    ]
