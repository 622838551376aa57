"""Run the benchmarks that the manual shows, and write their tables into it.

A page asks for a table with `<!-- bench: script part -->` and `<!-- end -->` on lines of their own.
The README asks for `headlines`, which gathers the rows that the parts gave to `harness.headline`.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

import harness
import inputs

ROOT = Path(__file__).resolve().parents[1]
PRINTED = ROOT / "build" / "bench"
BLOCK = re.compile(r"^<!-- bench: ([\w ]+) -->\n(.*?)^<!-- end -->$", re.M | re.S)
HEADLINE = re.compile(r"^<!-- headline (\d+): (.*) -->$", re.M)
SOURCE = re.compile(r"at commit (\S+), on (.*)\.</sub>")


def commit():
    """The checkout's commit, marked if the code that is measured differs from it."""

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()

    changed = git("status", "--porcelain", "cpp", "python", "bench/*.py", "CMakeLists.txt")
    return git("rev-parse", "--short", "HEAD") + "+changes" * bool(changed)


def measure(name, folder):
    """Keep what the part prints. If it fails, its earlier table stays."""
    script, part = name.split()
    source = f"`bench/{script}.py {part}` at commit {commit()}, on {harness.describe_machine()}"
    command = [sys.executable, ROOT / "bench" / f"{script}.py", part, "--data", folder]
    start, done = time.perf_counter(), subprocess.run(command, stdout=subprocess.PIPE, text=True)
    tables = done.stdout.partition("\n")[2].strip()  # The first line names the machine.
    print(f"\n## {name}, {time.perf_counter() - start:.0f} s\n\n{tables}", flush=True)
    if done.returncode == 0:
        PRINTED.mkdir(parents=True, exist_ok=True)
        (PRINTED / f"{script}.{part}.md").write_text(f"{tables}\n\n<sub>{source}.</sub>\n")
    return done.returncode == 0


def headlines(pages):
    blocks = [body for page in pages for _, body in BLOCK.findall(page.read_text())]
    blocks = [body for body in blocks if HEADLINE.search(body)]
    rows = sorted((int(n), cells) for body in blocks for n, cells in HEADLINE.findall(body))
    sources = [SOURCE.search(body).groups() for body in blocks]
    commits = ", ".join(sorted({commit for commit, _ in sources}))
    machines = ", and on ".join(sorted({machine for _, machine in sources}))
    lines = ["| work | what you would pick instead | its result | ours |", "|---|---|---|---|"]
    lines += [f"| {cells} |" for _, cells in rows]
    return "\n".join(lines) + f"\n\n<sub>Measured at {commits}, on {machines}.</sub>\n"


def fill(page, body_of):
    def replaced(block):
        body = body_of(block[1])
        return block[0] if body is None else f"<!-- bench: {block[1]} -->\n\n{body}\n<!-- end -->"

    page.write_text(BLOCK.sub(replaced, page.read_text()))


def printed(name):
    path = PRINTED / f"{name.replace(' ', '.')}.md"
    return path.read_text() if path.exists() else None


def main():
    parser = inputs.arguments(__doc__)
    parser.add_argument("names", nargs="*", help="scripts, or script.part; default all")
    parser.add_argument("--write-only", action="store_true", help="use what build/bench holds")
    options, pages = parser.parse_args(), sorted((ROOT / "docs").rglob("*.md"))
    shown = [name for page in pages for name, _ in BLOCK.findall(page.read_text())]
    chosen = [] if options.names or options.write_only else shown
    for name in options.names:
        parts = [one for one in shown if one.split()[0] == name]
        if not parts and "." not in name:
            parser.error(f"the manual shows no table of {name}")
        chosen += parts or [name.replace(".", " ")]
    failed = [name for name in chosen if not measure(name, options.data)]
    for page in pages:
        fill(page, printed)
    fill(ROOT / "README.md", lambda _: headlines(pages))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
