"""A profile for the terminal, and the wording that the page shares with it."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.profiler.results import Entry, LineProfile, Results, passages

COLUMNS = ("kernel", "time", "share", "launches", "each", "compiling")


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            value = seconds / size
            return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"
    return f"{seconds * 1e9:.0f} ns" if seconds else "0"


def headline(results: Results) -> str:
    whole = duration(results.seconds)
    if not results.entries:
        return f"No kernel was launched on the CPU in {whole}."
    running, compiling = duration(results.kernel_seconds), duration(results.compile_seconds)
    return f"{whole} in all: {running} in kernels, and {compiling} compiling them."


def kernel_cells(entry: Entry, results: Results) -> tuple[str, ...]:
    kernel = entry.kernel
    return (
        kernel.name,
        duration(kernel.seconds),
        f"{kernel.seconds / (results.kernel_seconds or 1):.1%}",
        f"{kernel.launches:,}",
        duration(kernel.seconds / kernel.launches),
        duration(kernel.compile_seconds),
    )


def line_cells(line: LineProfile) -> tuple[str, str]:
    """Its share of the time, and that of its lanes which were active."""
    lanes = "" if line.active_lanes is None else f"{line.active_lanes:.0%}"
    return f"{line.share:.1%}" if line.share else "", lanes


def to_text(results: Results) -> str:
    lines = [headline(results), *results.notes]
    if results.entries:
        lines += ["", *_table([COLUMNS, *(kernel_cells(e, results) for e in results.entries)])]
    for entry in results.entries:
        lines += ["", *_listing(entry)]
    return "\n".join(line.rstrip() for line in lines)


def _table(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])


def _listing(entry: Entry) -> Iterator[str]:
    yield f"{entry.kernel.name}: {'; '.join(entry.plans)} ({entry.remark})"
    file, advised = None, set()
    for passage in passages(entry.kernel.lines):
        is_new_file, file = passage[0].file != file, passage[0].file
        yield f"  time lanes  line  {file}" if is_new_file else f"{'...':>18}"
        for line in passage:
            share, lanes = line_cells(line)
            source = line.source.expandtabs(4)
            yield f"{share:>6} {lanes:>5} {line.line:5}  {source}"
            margin = " " * (20 + len(source) - len(source.lstrip()))
            for finding in line.findings:
                yield f"{margin}^ {finding.kind}: {finding.message}"
                if finding.remedy not in advised:
                    yield f"{margin}  {finding.remedy}"
                advised.add(finding.remedy)
