"""Tables as booktabs floats, to be pasted or `\\input` into a paper."""

import math
import re
import unicodedata

from a3b2.output_parser.aggregating.table import Cell, Table, letters
from a3b2.output_parser.names import printable

PAGE_COLUMNS = 12  # of figures, across both columns of a paper
FLOAT_LINES = 52  # a float cannot break across pages, so a longer table continues in another
# To arrange a grid, in points: the text block of a two-column paper, and the size of \footnotesize type.
PAGE_WIDTH, PAGE_HEIGHT = 495, 590
CHARACTER, SPREAD, GAP, LINE = 4.2, 20, 6, 9.5
SMALLEST_SCALE = 0.75  # of a grid, before it continues in another float

# What names of settings often hold, and pdfLaTeX stops at. Unicode spells lambda without its b.
_SYMBOLS = {
    **{"λ": r"\lambda", "Λ": r"\Lambda", "ϵ": r"\epsilon", "ϕ": r"\phi", "ℓ": r"\ell", "∆": r"\Delta", "−": "-"},
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty", "∈": r"\in", "∗": "*"},
    **{"✓": r"\surd", "✔": r"\surd", "✗": r"\times", "✘": r"\times", "⊕": r"\oplus", "⊗": r"\otimes"},
    **{digit: f"_{value}" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
_ESCAPES = str.maketrans(
    {
        **{special: f"\\{special}" for special in "&%$#_{}"},
        **{opener: f"{{{opener}}}" for opener in "[*"},  # after \\ they would be read as its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "–": "--",
        "†": r"\textsuperscript{\dag}",
        **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
        **{letter: f"$\\{unicodedata.name(letter).split()[-1].title()}$" for letter in "ΓΔΘΞΠΣΦΨΩ"},
        **{symbol: f"${command}$" for symbol, command in _SYMBOLS.items()},
    }
)


def escape(text: str) -> str:
    return re.sub(r"-(?=-)", "-\0", printable(text)).translate(_ESCAPES).replace("\0", "{}")


def latex_comment(text: str) -> str:
    return f"% {printable(text)}"


def as_latex(table: Table) -> str:
    marks = table.footnote_marks()
    notes = [r"\textbf{Best}, \underline{second best}."] if table.explains_ranks else []
    notes += [escape(note) for note in table.notes]
    notes += [rf"\textsuperscript{{{mark}}}{escape(text)}" for text, mark in marks.items()]
    notes += [escape(warning) for warning in table.warnings]
    as_grid = table.layout == "grid" and all(column.group for column in table.columns[table.stub :])
    bodies = _grid_floats(table, marks, notes) if as_grid else _band_floats(table, marks)
    environment = "table" if table.layout == "column" else "table*"
    caption = escape(table.title.removesuffix("."))
    text = [latex_comment(r"Needs \usepackage{booktabs,graphicx}.")]
    for number, body in enumerate(bodies):
        text += [
            rf"\begin{{{environment}}}[tp]",
            rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{3 if as_grid else 4}pt}}",
            r"\providecommand{\resizebox}[3]{#3}",
            rf"\caption{{{caption}{', continued' if number > 0 else ''}{'' if caption.endswith(('?', '!')) else '.'}}}",
            *([rf"\label{{{table.label}}}"] if table.label and number == 0 else []),
            r"\smallskip",
            body,
        ]
        if notes and number == len(bodies) - 1:
            text += [r"\par\smallskip\parbox{\linewidth}{\scriptsize\raggedright", *notes, "}"]
        text.append(rf"\end{{{environment}}}")
    return "\n".join(text)


def _band_floats(table: Table, marks: dict[str, str]) -> list[str]:
    """The table in pieces, one below another."""
    floats: list[list[str]] = [[]]
    lines = 0
    for band in table.bands(PAGE_COLUMNS // 2 if table.layout == "column" else PAGE_COLUMNS):
        for start in range(0, len(table.rows), FLOAT_LINES):
            rows = table.rows[start : start + FLOAT_LINES]
            if lines and lines + len(rows) > FLOAT_LINES:
                floats.append([])
                lines = 0
            floats[-1].append(_within_width(_tabular(table, band, rows, marks)))
            lines += len(rows) + 4  # the headings and rules
    return ["\n\\par\\medskip\n".join(tabulars) for tabulars in floats]


def _grid_floats(table: Table, marks: dict[str, str], notes: list[str]) -> list[str]:
    """A small table for each data set, side by side. Sizes are estimated to arrange them, and LaTeX makes them fit."""
    bands = [[*range(table.stub or 0), *group] for group in table.groups()]
    width = 2 * GAP + sum(max(_width(row[number]) for row in table.rows) for number in bands[0])
    height = LINE * (len(table.rows) + 4)

    def scale(across: int) -> float:
        return min(1, PAGE_WIDTH / (across * width), PAGE_HEIGHT / (math.ceil(len(bands) / across) * height))

    across = max((3, 4, 2), key=scale)
    down = max(1, int(PAGE_HEIGHT / (height * SMALLEST_SCALE)))
    strut = _strut(table, bands, marks)
    small = [
        _tabular(table, band, table.rows, marks, f"({letter}) {table.columns[band[-1]].group}", strut)
        for band, letter in zip(bands, letters(), strict=False)
    ]
    lines = [" &\n".join(small[start : start + across]) for start in range(0, len(small), across)]
    # What the caption and the notes need, in their lines of about 100 and 140 characters
    reserved = 30 + 12 * math.ceil(len(table.title) / 100) + 9 * math.ceil(sum(map(len, notes)) / 140)
    room = rf"\dimexpr\textheight-{min(reserved, PAGE_HEIGHT // 2)}pt\relax"
    floats = []
    for start in range(0, len(lines), down):
        columns = r"@{\hspace{12pt}}".join("c" * across)
        body = " \\\\ \\addlinespace[6pt]\n".join(lines[start : start + down])
        grid = _within_width(f"\\begin{{tabular}}[b]{{@{{}}{columns}@{{}}}}\n{body}\n\\end{{tabular}}")
        floats.append(rf"\resizebox{{!}}{{\ifdim\height>{room}{room}\else\height\fi}}{{%" + f"\n{grid}}}")
    return floats


def _strut(table: Table, bands: list[list[int]], marks: dict[str, str]) -> str:
    """An invisible row with the widest figures of all small tables, so that their columns line up."""
    figures = [row[number] for row in table.rows for band in bands for number in band[table.stub :]]
    widest = max(figures, key=lambda cell: (_width(cell), cell.rank == 1))
    cells = [""] * (table.stub or 0) + [rf"\hphantom{{{_cell(widest, marks)}}}"] * len(bands[0][table.stub :])
    return _line(cells) + r" \noalign{\vskip-\normalbaselineskip}"


def _width(cell: Cell) -> float:
    return GAP + CHARACTER * (len(cell.text) + len(cell.footnotes)) + SPREAD * bool(cell.spread)


def _within_width(box: str) -> str:
    return r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%" + f"\n{box}}}"


def _tabular(
    table: Table, band: list[int], rows: list[list[Cell]], marks: dict[str, str], title: str = "", strut: str = ""
) -> str:
    """With a `title`, it is one of a grid: that stands above it, in place of the heading of its figures."""
    figures = "r" if table.stub is None else "c"
    align = "".join(figures if table.columns[number].numeric else "l" for number in band)
    lines = [rf"\begin{{tabular}}{'[b]' if title else ''}{{{align}}}"]
    if title:
        lines += [strut, _line([rf"\multicolumn{{{len(band)}}}{{c}}{{{escape(title)}}}"])]
    lines.append(r"\toprule")
    if not title and (headings := table.headings(band)):
        lines.append(_line([rf"\multicolumn{{{span}}}{{c}}{{{escape(group)}}}" for group, span in headings]))
        last = 0
        for group, span in headings:
            last += span
            if group:
                lines.append(rf"\cmidrule(lr){{{last - span + 1}-{last}}}")
    lines += [_line([escape(table.columns[number].name) for number in band]), r"\midrule"]
    for row in rows:
        if table.footer and row is table.rows[-table.footer]:
            lines.append(r"\midrule")
        lines.append(_line([_cell(row[number], marks) for number in band]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell, marks: dict[str, str]) -> str:
    text = re.sub(r"^-(?=\d[\d.]*$)", "$-$", escape(cell.text))
    text = ("%s", r"\textbf{%s}", r"\underline{%s}")[cell.rank] % text
    if cell.spread:
        text += rf"{{\tiny$\pm${cell.spread}}}"
    if cell.footnotes:
        text += rf"\textsuperscript{{{','.join(marks[note] for note in cell.footnotes)}}}"
    return text
