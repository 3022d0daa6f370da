"""Tables as booktabs floats, to be pasted or `\\input` into a paper."""

import re
import unicodedata

from a3b2.output_parser.aggregating.table import Cell, Table
from a3b2.output_parser.names import printable

PAGE_COLUMNS = 12  # of figures, across both columns of a paper
FLOAT_LINES = 52  # a float cannot break across pages, so a longer table continues in another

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
        **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεημρστ"},
        "λ": r"$\lambda$",  # Unicode spells it LAMDA
    }
)


def escape(text: str) -> str:
    return re.sub(r"-(?=-)", "-\0", printable(text)).translate(_ESCAPES).replace("\0", "{}")


def latex_comment(text: str) -> str:
    return f"% {printable(text)}"


def as_latex(table: Table) -> str:
    marks = table.footnote_marks()
    floats: list[list[str]] = [[]]
    lines = 0
    for band in table.bands(PAGE_COLUMNS):
        for start in range(0, len(table.rows), FLOAT_LINES):
            rows = table.rows[start : start + FLOAT_LINES]
            if lines and lines + len(rows) > FLOAT_LINES:
                floats.append([])
                lines = 0
            floats[-1].append(_tabular(table, band, rows, marks))
            lines += len(rows) + 4  # the headings and rules
    notes = [r"\textbf{Best}, \underline{second best}."] * table.ranked + [escape(n) for n in table.notes]
    notes += [rf"\textsuperscript{{{mark}}}{escape(text)}" for text, mark in marks.items()]
    notes += [escape(warning) for warning in table.warnings]
    text = [latex_comment(r"Needs \usepackage{booktabs,graphicx}.")]
    for tabulars in floats:
        text += [
            r"\begin{table*}[tp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            r"\providecommand{\resizebox}[3]{#3}",
            rf"\caption{{{escape(table.title)}{'' if tabulars is floats[0] else ', continued'}.}}\smallskip",
            "\n\\par\\medskip\n".join(tabulars),
        ]
        if notes and tabulars is floats[-1]:
            text += [r"\par\smallskip\parbox{\linewidth}{\scriptsize\raggedright", *notes, "}"]
        text.append(r"\end{table*}")
    return "\n".join(text)


def _tabular(table: Table, band: list[int], rows: list[list[Cell]], marks: dict[str, str]) -> str:
    figures = "r" if table.stub is None else "c"
    align = "".join(figures if table.columns[number].numeric else "l" for number in band)
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{align}}}",
        r"\toprule",
    ]
    if headings := table.headings(band):
        lines.append(_line([rf"\multicolumn{{{span}}}{{c}}{{{escape(group)}}}" for group, span in headings]))
        last = 0
        for group, span in headings:
            last += span
            if group:
                lines.append(rf"\cmidrule(lr){{{last - span + 1}-{last}}}")
    lines += [_line([escape(table.columns[number].name) for number in band]), r"\midrule"]
    lines += [_line([_cell(row[number], marks) for number in band]) for row in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}"])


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
