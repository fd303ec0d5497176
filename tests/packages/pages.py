"""The README, the docs and their fenced blocks."""

import re

import pytest
from outside import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def fences(page):
    """The language and the text of each block."""
    return re.findall(r"(?ms)^ *```([^\n]*)\n(.*?)^ *```$", page.read_text())


def blocks(language, pages=PAGES):
    return [text for page in pages for kind, text in fences(page) if kind == language]


def examples(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(language, [page]))
    ]
