"""The report as HTML. Every text passes through `escape`, and the charts are plain elements."""

from collections.abc import Sequence
from html import escape
from typing import Protocol, TypeAlias

from nnklearn._data.frames import Columns

DRIFT_LEVEL = 0.01

# Every rule is under one class, and colours are the page's own or translucent, for notebooks.
_STYLE = """
.nnk{font:14px/1.45 system-ui,sans-serif;max-width:1100px}
.nnk h1{font-size:22px;margin:0 0 6px}.nnk h2{font-size:17px;margin:30px 0 2px}
.nnk p{margin:4px 0;overflow-wrap:anywhere}.nnk .note,.nnk figcaption{opacity:.75}
.nnk .clean{color:#1a8a4a;font-weight:600}
.nnk .tiles{display:grid;grid-template-columns:repeat(auto-fill,minmax(122px,1fr));gap:8px;
margin:14px 0}
.nnk .tile{padding:8px 10px;border-radius:6px;background:#8881;border-top:3px solid #1a8a4a}
.nnk .tile.fault{border-color:#d1493f}.nnk .tile b{display:block;font-size:22px}
.nnk .scroll{overflow-x:auto;margin-top:8px}.nnk table{border-collapse:collapse;font-size:13px}
.nnk td,.nnk th{padding:3px 12px 3px 0;text-align:left;white-space:nowrap;max-width:420px;
overflow:hidden;text-overflow:ellipsis;border-bottom:1px solid #8883}
.nnk figure{margin:12px 0 0;max-width:640px;font-size:13px}
.nnk .bars{display:grid;grid-template-columns:fit-content(40%) 1fr auto;gap:2px 8px;margin-top:4px;
align-items:center}
.nnk .bars span{overflow:hidden;text-overflow:ellipsis;white-space:nowrap;text-align:right}
.nnk .bars i{display:block;height:12px;min-width:1px;background:#8fa3b8}
.nnk .bars i.fault{background:#d1493f}
"""


Bar: TypeAlias = tuple[str, float, bool]  # Its name, its length, and whether it shows a fault.


class Section(Protocol):
    """What the page needs of a `Finding`."""

    @property
    def title(self) -> str: ...
    @property
    def note(self) -> str: ...
    @property
    def table(self) -> list[list[str]]: ...
    @property
    def chart_title(self) -> str: ...
    @property
    def chart(self) -> tuple[Bar, ...]: ...
    def __len__(self) -> int: ...


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th", *["td"] * (len(rows) - 1)], rows, strict=True)
    )
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def _chart(title: str, bars: Sequence[Bar]) -> str:
    """Draw bars. Counts are drawn by their square roots, so that a few rows show beside many."""
    are_counts = all(isinstance(value, int) for _, value, _ in bars)
    longest, parts = max(1, *(value for _, value, _ in bars)), []
    for name, value, is_fault in bars:
        share = (value / longest) ** (0.5 if are_counts else 1)
        bar = f'<i class="{"fault" * is_fault}" style="width:{100 * share:.1f}%"></i>'
        shown = f"{value:,}" if are_counts else f"{value:.0%}"
        parts.append(f"<span>{escape(name)}</span><div>{bar}</div><span>{shown}</span>")
    caption = escape(title) + ", on a square-root scale" * are_counts
    bars_html = f'<div class="bars">{"".join(parts)}</div>'
    return f"<figure><figcaption>{caption}</figcaption>{bars_html}</figure>"


def _section(finding: Section) -> str:
    parts = [f"<h2>{escape(finding.title)}: {len(finding):,}</h2>"]
    if len(finding):
        parts += [f'<p class="note">{escape(finding.note)}</p>', _table(finding.table)]
    if finding.chart:
        parts.append(_chart(finding.chart_title, finding.chart))
    return "".join(parts)


def _body(heading: Sequence[str], is_clean: bool, findings: Sequence[Section], rest: str) -> str:
    lines = (
        f'<p class="{"clean" * (is_clean and at == 1)}">{escape(line)}</p>'
        for at, line in enumerate(heading)
    )
    tiles = (
        f'<div class="tile{" fault" * bool(len(finding))}">'
        f"<b>{len(finding):,}</b>{escape(finding.title)}</div>"
        for finding in findings
    )
    return (
        f'<div class="nnk"><style>{_STYLE}</style><h1>Data audit</h1>{"".join(lines)}'
        f'<div class="tiles">{"".join(tiles)}</div>{rest}</div>'
    )


def summary(
    heading: Sequence[str], is_clean: bool, findings: Sequence[Section], lines: Sequence[str]
) -> str:
    """Return the counts alone. A notebook saves what it shows, so this holds none of the data."""
    return _body(heading, is_clean, findings, "".join(f"<p>{escape(line)}</p>" for line in lines))


def document(
    heading: Sequence[str], is_clean: bool, findings: Sequence[Section], columns: Columns
) -> str:
    sections = [_section(finding) for finding in findings if len(finding) or finding.chart]
    sections.append(f"<h2>How the columns were read</h2>{_table(columns.cells())}")
    content = _body(heading, is_clean, findings, "".join(sections))
    return (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        '<meta name="color-scheme" content="light dark"><title>Data audit</title></head>'
        f'<body style="margin:24px">{content}</body></html>\n'
    )
