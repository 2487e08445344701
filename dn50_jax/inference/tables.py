"""Formats scores as a Markdown or LaTeX table, or as CSV. Names are escaped in each format."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dn50_jax.console import printable
from dn50_jax.inference.cost import COST_SIDE
from dn50_jax.inference.evaluation import Outcome, by_benchmark

UNKNOWN = "–"
# An underscore within a word is not emphasis, and file names have many.
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be arguments of the `\\` before them.
        "[": "{[}",
        "*": "{*}",
        "σ": r"$\sigma$",
    }
)
# Matches where a spreadsheet would start a formula. In many locales it splits cells at semicolons.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[-=+@＝＋－＠])")

type _Reader = Callable[[Outcome], float | None]


class _Table(NamedTuple):
    """A row for each method, under a row of headings."""

    rows: list[list[str]]
    notes: list[str]


def to_markdown(outcomes: Sequence[Outcome]) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN_SIGNS.sub(r"\\\g<0>", printable(text))

    table = _lay_out(outcomes)
    headings, *rows = _aligned(table.rows, escape)
    rule = [":".ljust(len(headings[0]), "-"), *(":".rjust(len(h), "-") for h in headings[1:])]
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows)]
    return "\n".join([*lines, "", *(f"- {escape(note)}" for note in table.notes), ""])


def to_latex(outcomes: Sequence[Outcome]) -> str:
    def escape(text: str) -> str:
        # Two hyphens would become a dash.
        apart = re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX_SIGNS))
        return apart.replace(UNKNOWN, "--")

    table = _lay_out(outcomes)
    escaped = _aligned(table.rows, escape)
    headings, *rows = (" & ".join(cells) + r" \\" for cells in escaped)
    # TeX reads ^^M as the end of a line, and so of a comment.
    notes = (f"% {printable(note).replace('^', '^ ')}" for note in table.notes)
    opening = rf"\begin{{tabular}}{{l{'r' * (len(escaped[0]) - 1)}}}"
    body = [r"\toprule", headings, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join(
        [r"% Needs \usepackage{booktabs}.", *notes, opening, *body, "\\end{tabular}\n"]
    )


def to_csv(outcomes: Sequence[Outcome]) -> str:
    """A row for each score, with its conditions."""
    rows = [
        {
            name: _FORMULA_START.sub(r"\1'", printable(value)) if isinstance(value, str) else value
            for name, value in as_row(outcome).items()
        }
        for outcome in outcomes
    ]
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


FORMATS = {".md": to_markdown, ".csv": to_csv, ".tex": to_latex}


def as_row(outcome: Outcome) -> dict[str, str | float | None]:
    """An outcome as one row. Unknown values, as for another program's results, are None."""
    benchmark, is_ours = outcome.benchmark, not outcome.is_from_files
    return {
        "method": outcome.method,
        "set": benchmark.title,
        "sigma": benchmark.sigma,
        "psnr": outcome.mean("psnr"),
        "ssim": outcome.mean("ssim"),
        "parameters": outcome.parameters,
        "gmac": outcome.mean("gmac"),
        "warm_seconds": outcome.warm_seconds,
        "pictures": len(outcome.scores),
        "protocol": benchmark.protocol.name,
        "seed": benchmark.seed if is_ours and benchmark.adds_noise else None,
        "blind": benchmark.told_sigma is None if is_ours else None,
        "settings": outcome.settings,
    }


def _lay_out(outcomes: Sequence[Outcome]) -> _Table:
    methods = list(dict.fromkeys(outcome.method for outcome in outcomes))

    def column(heading: str, cells: dict[str, str]) -> list[str]:
        return [heading, *(cells.get(method, UNKNOWN) for method in methods)]

    columns = [
        ["Method", *methods],
        column("Parameters", _spans(outcomes, lambda outcome: outcome.parameters, ",")),
        column("GMAC", _spans(outcomes, lambda outcome: outcome.mean("gmac"), ".2f")),
    ]
    groups = by_benchmark(outcomes)
    for group in groups:
        scores = {o.method: f"{o.mean('psnr'):.2f} / {o.mean('ssim'):.4f}" for o in group}
        columns.append(column(group[0].benchmark.heading, scores))
    for title in dict.fromkeys(group[0].benchmark.title for group in groups):
        on_set = [outcome for outcome in outcomes if outcome.benchmark.title == title]
        times = _by_method(on_set, lambda outcome: outcome.warm_seconds)
        cells = {method: f"{1000 * statistics.fmean(each):.1f}" for method, each in times.items()}
        columns.append(column(f"{title}, ms", cells))

    settings = {outcome.method: outcome.settings for outcome in outcomes}
    notes = [
        f"Scores are PSNR in dB / SSIM. GMAC is per {COST_SIDE}×{COST_SIDE} pixels. "
        "Times are for a picture of median size, once warm.",
        *(f"Conditions: {group[0].conditions}." for group in groups),
        *(f"Settings of {method}: {text}." for method, text in settings.items()),
    ]
    return _Table([list(row) for row in zip(*columns, strict=True)], notes)


def _by_method(outcomes: Sequence[Outcome], read: _Reader) -> dict[str, list[float]]:
    """Each method's values, without those that are unknown."""
    values: dict[str, list[float]] = {}
    for outcome in outcomes:
        if (value := read(outcome)) is not None:
            values.setdefault(outcome.method, []).append(value)
    return values


def _spans(outcomes: Sequence[Outcome], read: _Reader, style: str) -> dict[str, str]:
    """Each method's value, or its lowest and highest if its networks differ between the columns."""
    return {
        method: " to ".join(dict.fromkeys(format(pick(each), style) for pick in (min, max)))
        for method, each in _by_method(outcomes, read).items()
    }


def _aligned(rows: list[list[str]], escape: Callable[[str], str]) -> list[list[str]]:
    """Escapes and pads the cells, so that the table reads well as plain text too."""
    escaped = [list(map(escape, row)) for row in rows]
    first, *widths = (max(map(len, cells)) for cells in zip(*escaped, strict=True))
    return [[row[0].ljust(first), *map(str.rjust, row[1:], widths, strict=True)] for row in escaped]
