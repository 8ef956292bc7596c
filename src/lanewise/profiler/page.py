"""A profile as HTML, with no scripts and nothing to fetch. All text goes through `escape`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from html import escape

from lanewise.profiler import text
from lanewise.profiler.native import Integers
from lanewise.profiler.results import Entry, LineProfile, Results, merged, passages

_TIMELINE_STEPS = 1000  # Spans that are closer than one step become one bar.
_MOST_TICKS = 8
# Every rule names the class, and colours are translucent, to suit a notebook of any theme.
_STYLE = """
.lanewise { font: 14px/1.45 system-ui, sans-serif; }
.lanewise h2 { font-size: 1.15em; margin: 1.6em 0 .3em; overflow-wrap: anywhere; }
.lanewise p { margin: .3em 0; }
.lanewise table { border-collapse: collapse; table-layout: auto; margin: .4em 0; font-size: 1em; }
.lanewise table tr { background: none !important; }
.lanewise table :is(td, th) { padding: 1px .7em; text-align: right; white-space: nowrap;
  vertical-align: top; font-variant-numeric: tabular-nums; }
.lanewise table th { border-bottom: 1px solid #8886; }
.lanewise table .words { text-align: left; white-space: normal; overflow-wrap: anywhere; }
.lanewise table .source { text-align: left; white-space: pre-wrap; tab-size: 4;
  overflow-wrap: anywhere; font: 13px/1.55 ui-monospace, monospace; }
.lanewise .wide { width: 100%; }
.lanewise .faint { opacity: .65; }
.lanewise .share { width: 6em; min-width: 6em; }
.lanewise .finding { width: 35%; font-size: .9em; }
.lanewise svg { display: block; width: 100%; height: 20px; overflow: visible; }
.lanewise svg text { fill: currentColor; font-size: 12px; }
.lanewise .track { background: #8882; }
.lanewise .launch { fill: #e4572e; color: #e4572e; }
.lanewise .compiling { fill: #5b8fc9; color: #5b8fc9; }
"""


def to_page(results: Results, title: str) -> str:
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
</head>
<body style="max-width: 78rem; margin: 2rem auto; padding: 0 1rem">
<h1 style="font: 600 22px system-ui, sans-serif">{escape(title)}</h1>
{to_fragment(results)}
</body>
</html>
"""


def to_fragment(results: Results) -> str:
    parts = [f"<p>{escape(line)}</p>" for line in (text.headline(results), *results.notes)]
    if results.entries:
        parts += [*_kernels(results), *_timeline(results)]
    for entry in results.entries:
        parts += _listing(entry)
    # The other two classes keep a notebook from reading a pair of dollar signs as a formula.
    opening = f'<div class="lanewise tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>'
    return "\n".join([opening, *parts, "</div>"])


def _row(tag: str, words: str, figures: Iterable[str]) -> str:
    cells = "".join(f"<{tag}>{escape(figure)}</{tag}>" for figure in figures)
    return f'<tr><{tag} class="words">{escape(words)}</{tag}>{cells}</tr>'


def _kernels(results: Results) -> Iterator[str]:
    yield "<table>"
    yield _row("th", text.COLUMNS[0], text.COLUMNS[1:])
    for entry in results.entries:
        name, *figures = text.kernel_cells(entry, results)
        yield _row("td", name, figures)
    yield "</table>"


def _timeline(results: Results) -> Iterator[str]:
    yield "<h2>Timeline</h2>"
    yield '<p><span class="launch">&#9632;</span> launches &nbsp; '
    yield '<span class="compiling">&#9632;</span> compiling</p><table class="wide">'
    for entry in results.entries:
        compiling = _bars(entry.compile_spans, "compiling", results.seconds)
        launches = _bars(entry.launch_spans, "launch", results.seconds)
        name = f'<td class="words" style="width: 16%">{escape(entry.kernel.name)}</td>'
        yield f'<tr>{name}<td><svg class="track">{compiling}{launches}</svg></td></tr>'
    yield f'<tr><td></td><td><svg class="faint">{_ticks(results.seconds)}</svg></td></tr></table>'


def _bars(spans: Integers, kind: str, seconds: float) -> str:
    whole_ns, starts = seconds * 1e9, spans[:, 0].copy()
    starts.sort()
    bars = []
    for start, end in merged(spans, whole_ns / _TIMELINE_STEPS).tolist():
        count = int(starts.searchsorted(end, "right") - starts.searchsorted(start))
        what = kind if kind == "compiling" else f"{count:,} launch{'es' * (count != 1)}"
        hint = f"{what} in {text.duration((end - start) / 1e9)}, at {text.duration(start / 1e9)}"
        width = max((end - start) / whole_ns, 1 / _TIMELINE_STEPS)
        shape = f'x="{start / whole_ns:.3%}" width="{width:.3%}" height="100%"'
        bars.append(f'<rect class="{kind}" {shape}><title>{hint}</title></rect>')
    return "".join(bars)


def _ticks(seconds: float) -> str:
    power = 10 ** math.floor(math.log10(seconds / _MOST_TICKS))
    step = next(power * n for n in (1, 2, 5, 10) if seconds <= _MOST_TICKS * power * n)
    times = (step * n for n in range(int(seconds / step - 0.4) + 1))
    return "".join(
        f'<rect x="{time / seconds:.3%}" width="1" height="16" fill="currentColor"/>'
        f'<text x="{time / seconds:.3%}" dx="4" y="14">{text.duration(time)}</text>'
        for time in times
    )


def _listing(entry: Entry) -> Iterator[str]:
    yield f"<h2>{escape(entry.kernel.name)}</h2>"
    yield f'<p class="faint">{escape("; ".join(entry.plans))} ({entry.remark})</p>'
    yield '<table class="wide">'
    file = None
    for passage in passages(entry.kernel.lines):
        is_new_file, file = passage[0].file != file, passage[0].file
        if is_new_file:
            yield '<tr><th class="share">time</th><th class="share">active lanes</th><th>line</th>'
            yield f'<th class="words">{escape(file)}</th>'
            yield '<th class="words finding">findings</th></tr>'
        else:
            yield '<tr><td></td><td></td><td class="faint">&#8942;</td></tr>'
        yield from map(_line, passage)
    yield "</table>"


def _line(line: LineProfile) -> str:
    def meter(label: str, share: float, colour: str) -> str:
        fill = f"linear-gradient(to right, {colour} {share:.1%}, transparent 0)"
        return f'<td class="share" style="background: {fill}">{label}</td>'

    share, lanes = text.line_cells(line)
    findings = "".join(
        f"<details><summary><b>{escape(each.kind)}</b>: {escape(each.message)}</summary>"
        f"{escape(each.remedy)}</details>"
        for each in line.findings
    )
    return (
        f"<tr>{meter(share, line.share, '#e4572e88')}"
        f"{meter(lanes, line.active_lanes or 0, '#3a9d6a44')}"
        f'<td class="faint" style="width: 2em">{line.line}</td>'
        f'<td class="source">{escape(line.source)}</td>'
        f'<td class="words finding">{findings}</td></tr>'
    )
