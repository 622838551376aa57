"""What a benchmark found, as data, and the Markdown and plots that are drawn from it.

A benchmark calls `table`, `row`, `note`, `plot` and `headline`. Each prints at once. Under
bench/run.py it also adds an entry to a file, which becomes one part's file in bench/results.
"""

import json
import os
from pathlib import Path

RECORD = "NNKLEARN_BENCH_RECORD"  # This variable names that file, for child processes too.
FOLDER = Path(__file__).resolve().parent / "results"


def _add(**entry):
    print(_text(entry), flush=True)
    if RECORD in os.environ:
        with Path(os.environ[RECORD]).open("a", encoding="utf-8") as file:
            print(json.dumps(entry), file=file)


def table(title, *columns):
    _add(table=title, columns=[str(one) for one in columns])


def row(*cells):
    _add(row=[str(one) for one in cells])


def note(text):
    _add(note=text)


def plot(title, x, y, lines, log_x=False):
    """`lines` holds the (x, y) points of each tool. The y axis is logarithmic."""
    lines = {name: [[float(a), float(b)] for a, b in points] for name, points in lines.items()}
    _add(plot=title, x=x, y=y, log_x=log_x, lines=lines)


def headline(place, work, peer, theirs, ours):
    """A row of the README's table, which is sorted by `place`."""
    _add(headline=[work, peer, theirs, ours], place=place)


def _line(cells):
    return f"| {' | '.join(cells)} |"


def _text(entry):
    match entry:
        case {"table": title, "columns": columns}:
            return f"\n{title}\n\n{_line(columns)}\n|{'---|' * len(columns)}"
        case {"row": cells}:
            return _line(cells)
        case {"note": text}:
            return f"\n{text}"
        case _:
            return f"\n{json.dumps(entry, ensure_ascii=False)}"


def save(result):
    """With a line for each entry, so that a new run's differences are easy to read."""
    head = {key: value for key, value in result.items() if key != "entries"}
    lines = [f'"{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in head.items()]
    entries = ",\n".join(f"  {json.dumps(one, ensure_ascii=False)}" for one in result["entries"])
    text = ",\n ".join([*lines, f'"entries": [\n{entries}\n ]'])
    (FOLDER / f"{result['script']}.{result['part']}.json").write_text(f"{{{text}}}\n", "utf-8")


def saved():
    """Every result, by "script part"."""
    found = (json.loads(path.read_text("utf-8")) for path in sorted(FOLDER.glob("*.json")))
    return {f"{one['script']} {one['part']}": one for one in found}


def picture_name(result):
    return f"{result['script']}_{result['part']}.png"


def markdown(result):
    """For a page in docs/benchmarks."""
    lines = [
        f"\n![{entry['plot']}](../images/{picture_name(result)})"
        if "plot" in entry
        else _text(entry)
        for entry in result["entries"]
        if "headline" not in entry
    ]
    source = f"`bench/{result['script']}.py {result['part']}` at commit {result['commit']}"
    return "\n".join([*lines, f"\n<sub>{source}, on {result['machine']}.</sub>"]).strip()


def headlines(results):
    """The README's table."""
    rows = [(entry, one) for one in results for entry in one["entries"] if "headline" in entry]
    rows.sort(key=lambda pair: pair[0]["place"])
    commits = ", ".join(sorted({one["commit"] for _, one in rows}))
    machines = ", and on ".join(sorted({one["machine"] for _, one in rows}))
    lines = [_line(["work", "compared with", "its result", "nnklearn"]), "|---" * 4 + "|"]
    lines += [_line(entry["headline"]) for entry, _ in rows]
    return "\n".join([*lines, f"\n<sub>Measured at {commits}, on {machines}.</sub>"])


def draw(result, folder):
    """A part has one plot at most."""
    from matplotlib.figure import Figure

    for entry in (one for one in result["entries"] if "plot" in one):
        ax = Figure(figsize=(7.5, 4.2), layout="constrained").subplots()
        for name, points in entry["lines"].items():
            style = {"color": "black", "linewidth": 2.5} if name.startswith("nnklearn") else {}
            ax.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name, **style)
        ax.set(title=entry["plot"], xlabel=entry["x"], ylabel=entry["y"], yscale="log")
        ax.set_xscale("log" if entry["log_x"] else "linear")
        ax.grid(which="both", alpha=0.25)
        ax.legend(fontsize="small")
        ax.figure.savefig(folder / picture_name(result), dpi=100)
