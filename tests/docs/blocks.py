"""The docs' code blocks, each with the comment before it. docs/contributing.md lists the forms."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>[^\n]*) -->\n)? *(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n"
    r"(?P<code>.*?)^ *(?P=fence)$",
    re.M | re.S,
)
_NEED = "(?:a producer|a site|a detector|a clip|a camera|stand-ins)"
RUNS = re.compile(
    rf"runs(?: with (?P<needs>{_NEED}(?:(?:, | and ){_NEED})*))?"
    r'(?:, (?:and prints "(?P<prints>.+)"'
    r'|until it (?:prints "(?P<until>.+)"|(?P<reads>has frames))))?'
)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    mark: str
    language: str
    code: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"


def blocks_in(page: str, text: str) -> list[Block]:
    """All but the diagrams that a browser draws."""
    return [
        Block(
            page,
            text.count("\n", 0, it.start("code")),
            it["mark"] or "",
            it["language"].strip(),
            textwrap.dedent(it["code"]),
        )
        for it in _BLOCK.finditer(text)
        if it["language"] != "mermaid"
    ]


def is_accounted_for(block: Block) -> bool:
    """Whether some test runs it, or its mark says why none can."""
    if RUNS.fullmatch(block.mark) or block.mark == "runs in the camera site":
        return block.language in ("sh", "console", "python")
    if block.mark.startswith("runs in "):
        test = ROOT / block.mark[len("runs in ") :]
        return test.is_file() and "".join(block.code.split()) in "".join(test.read_text().split())
    if block.mark.startswith("snippet: "):
        name = block.mark[len("snippet: ") :]
        runners = [*ROOT.glob("crates/capi/tests/*_snippets.c*"), ROOT / "scripts/test-cmake"]
        text = "".join(it.read_text() for it in runners)
        return block.page == "c.md" and (f'"{name}.inc"' in text or f"snippet {name} " in text)
    return re.fullmatch(r"not run: \S+ \S.*", block.mark) is not None


BLOCKS = [block for page in PAGES for block in blocks_in(page.name, page.read_text())]
