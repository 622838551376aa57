"""Run the benchmarks, keep their results in bench/results, and draw the manual's tables from those.

A page asks for a table with `<!-- bench: script part -->` and `<!-- end -->` on lines of their own.
The README asks for `headlines`.
"""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import harness
import inputs
import results

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^<!-- bench: ([\w ]+) -->\n.*?^<!-- end -->$", re.M | re.S)
PAGES = [*sorted((ROOT / "docs" / "benchmarks").glob("*.md")), ROOT / "README.md"]


def shown():
    """The "script part" of every table in the manual."""
    return [name for page in PAGES[:-1] for name in BLOCK.findall(page.read_text("utf-8"))]


def commit():
    """The checkout's commit, marked if the code that is measured differs from it."""

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()

    changed = git("status", "--porcelain", "cpp", "python", "bench/*.py", "CMakeLists.txt")
    return git("rev-parse", "--short", "HEAD") + "+changes" * bool(changed)


def versions():
    """Of Python, and of our dependencies and the peers."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    needs = project["project"]["dependencies"] + project["dependency-groups"]["bench"]
    names = sorted(re.match(r"[\w-]+", one)[0] for one in needs)
    return {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in names
    }


def measure(name, folder):
    """If the part fails, its earlier result stays."""
    script, part = name.split()
    source = {"commit": commit(), "machine": harness.describe_machine(), "versions": versions()}
    command = [sys.executable, ROOT / "bench" / f"{script}.py", part, "--data", folder]
    print(f"\n## {name}\n", flush=True)
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as record:
        start = time.perf_counter()
        done = subprocess.run(command, env=os.environ | {results.RECORD: record.name})
        entries = [json.loads(line) for line in record]
    print(f"\n{name} took {time.perf_counter() - start:.0f} s.", flush=True)
    if done.returncode == 0:
        results.save({"script": script, "part": part, **source, "entries": entries})
    return done.returncode == 0


def drawn_pages():
    """The text that each page has once its tables are drawn from the saved results."""
    saved = results.saved()
    bodies = {name: results.markdown(one) for name, one in saved.items()}
    bodies["headlines"] = results.headlines(saved.values())

    def filled(block):
        return f"<!-- bench: {block[1]} -->\n\n{bodies.get(block[1], '')}\n\n<!-- end -->"

    return {page: BLOCK.sub(filled, page.read_text("utf-8")) for page in PAGES}


def main():
    parser = inputs.arguments(__doc__)
    parser.add_argument("names", nargs="*", help="scripts, or script.part; default all")
    parser.add_argument("--write-only", action="store_true", help="draw, and measure nothing")
    options = parser.parse_args()
    chosen = [] if options.names or options.write_only else shown()
    for name in options.names:
        parts = [one for one in shown() if name in (one.split()[0], one.replace(" ", "."))]
        if not parts:
            parser.error(f"the manual shows no table of {name}")
        chosen += parts
    failed = [name for name in chosen if not measure(name, options.data)]
    for page, text in drawn_pages().items():
        page.write_text(text, "utf-8")
    for result in results.saved().values():
        results.draw(result, harness.PICTURES)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
