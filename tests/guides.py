"""The code in the pages under docs/, for tests that run it."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page):
    """The language and the text of each fenced block, in order."""
    return re.findall(r"```(\w*)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def write_script(page, path):
    path.write_text("\n".join(code for language, code in blocks(page) if language == "python"))
    return path
