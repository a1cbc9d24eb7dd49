"""Show a regression summary, or the shares of R², as text or HTML."""

from collections.abc import Iterator
from html import escape
from textwrap import fill
from typing import Any

from xpmetrics._inference.delivery import on_host

# Rows of cells, of which the first row and the first column are headings.
type Table = list[list[str]]

_MOST_OUTPUTS = 6
_STATISTICS = {
    "n_samples": "Samples",
    "r2": "R²",
    "adjusted_r2": "Adjusted R²",
    "residual_std": "Residual std",
    "f_statistic": "F",
    "p_value": "p-value",
    "log_likelihood": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}


def as_text(summary: Any) -> str:
    return "\n\n".join(
        [*map(_text_table, _tables(summary)), *[fill(r, 80) for r in _remarks(summary)]]
    )


def as_html(summary: Any) -> str:
    remarks = [f"<p>{escape(remark)}</p>" for remark in _remarks(summary)]
    return "\n".join([*map(_html_table, _tables(summary)), *remarks])


def shares_as_text(found: Any) -> str:
    return _text_table(_table_of_shares(found))


def shares_as_html(found: Any) -> str:
    return _html_table(_table_of_shares(found))


def _table_of_shares(found: Any) -> Table:
    shares, errors = (_cells(values, None) for values in (found.shares, found.standard_error))
    table = [
        ["Predictor", "Share of R²", "Standard error"],
        *map(list, zip(found.names, shares, errors, strict=True)),
        ["Total", *_cells(found.r2), ""],
    ]
    is_sampled = (on_host(found.standard_error) > 0).any()
    return table if is_sampled else [row[:2] for row in table]


def _tables(summary: Any) -> Iterator[Table]:
    names = summary.names[:_MOST_OUTPUTS] or ("",)
    statistics = [[label, *_cells(getattr(summary, field))] for field, label in _STATISTICS.items()]
    yield [["Fit", *names], *statistics]
    for i, name in enumerate(names):
        rows = [[row.source, *[_cells(values)[i] for values in row[1:]]] for row in summary.anova]
        if _cells(summary.f_statistic)[i] == "nan":
            rows.insert(2, ["cross", "", _cells(summary.cross)[i], ""])
        yield [
            [f"ANOVA of {name}" if name else "ANOVA", "df", "Sum of squares", "Mean square"],
            *rows,
        ]


def _remarks(summary: Any) -> list[str]:
    hidden = len(summary.names) - _MOST_OUTPUTS
    more = [f"The fields hold {hidden} more output(s)."] if hidden > 0 else []
    return more + [summary.note] * bool(summary.note)


def _cells(values: Any, most: int | None = _MOST_OUTPUTS) -> list[str]:
    shown = on_host(values).ravel()[:most].tolist()
    return [f"{v:.0f}" if v.is_integer() and abs(v) < 1e12 else f"{v:.6g}" for v in shown]


def _text_table(table: Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = [
        "  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for label, *cells in table
    ]
    return "\n".join([lines[0], "-" * (first + sum(widths) + 2 * len(widths)), *lines[1:]])


def _html_table(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
        return f'<tr><th style="text-align: left">{escape(cells[0])}</th>{rest}</tr>'

    body = "".join(row(cells, "td") for cells in table[1:])
    return f"<table><thead>{row(table[0], 'th')}</thead><tbody>{body}</tbody></table>"
