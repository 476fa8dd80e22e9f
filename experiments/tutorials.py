"""Run the README and the tutorials, and write what they print and draw into them."""

import argparse
import contextlib
import io
import re
from pathlib import Path
from typing import Any

import pandas

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs/tutorials").glob("*.md"))]
#: A block of Python, and the block of its output if one follows.
EXAMPLE = re.compile(r"```python\n(?P<code>.*?)```\n(?:\n```text\n(?P<output>.*?)```\n)?", re.S)


def run(page: Path) -> tuple[dict[str, Any], list[str]]:
    """The names that a page's examples define, and what each of them prints."""
    names, outputs = {"__name__": __name__}, []
    for example in EXAMPLE.finditer(page.read_text(encoding="utf-8")):
        with (
            contextlib.redirect_stdout(io.StringIO()) as printed,
            pandas.option_context("display.width", 100, "display.max_columns", None),
        ):
            exec(compile(example["code"], page.name, "exec"), names)
        outputs.append(re.sub(r" +\n", "\n", printed.getvalue()))
    return names, outputs


def rewrite(page: Path) -> None:
    """Replace a page's outputs. Its examples save their figures beside it."""
    with contextlib.chdir(page.parent):
        outputs = iter(run(page)[1])

    def with_output(example: re.Match[str]) -> str:
        output = next(outputs)
        return f"```python\n{example['code']}```\n" + f"\n```text\n{output}```\n" * bool(output)

    page.write_text(EXAMPLE.sub(with_output, page.read_text(encoding="utf-8")), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.tutorials", description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES, help="by default, all")
    for page in parser.parse_args().pages:
        rewrite(page.resolve())


if __name__ == "__main__":
    main()
