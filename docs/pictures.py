"""Run the tutorials, and keep the pictures that they show: `make pictures`."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from examples.flights_lake import write_lake


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run(page):
    """Run a page's code in the current folder. Returns the pictures that it should have made."""
    exec("\n".join(blocks(page, "python")), {})
    return re.findall(r"!\[.*?\]\((.*?)\)", page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in sorted(Path(__file__).resolve().parent.glob("tutorials/*.md")):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_lake("flights")
            for name in run(page):
                shutil.copy(name, page.parent)
