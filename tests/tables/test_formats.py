"""Ranks, and names that stay text in every format."""

import html
import re
import shutil
import subprocess

import pytest

from tests.tables.trees import a3b2, table_csv, table_text, write_base2new, write_run

NAME = "=a_b & 5% <i>|$x$ #{~^\\} *[--]"
EVERYTHING = ("--cost", "--per-seed", "--per-class", "--published", "--compare", "a3b2")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    root = tmp_path_factory.mktemp("awkward")
    for shots in (1, 16):
        for method, level in (("zsclip", 60), ("a3b2", 80)):
            write_base2new(root, [level, level + 1], [level, level], method=method, shots=shots)
        odd = {
            "method": NAME,
            "overrides": (("[λ]", "1\x1b\n"),),
            "record": {"display_name": NAME, "footnotes": [NAME]},
        }
        for dataset in ("dtd", NAME):
            write_base2new(root, [70, 70], [70], dataset=dataset, shots=shots, classnames=(NAME, "@b"), **odd)
    return root


@pytest.mark.parametrize(
    "format, best, second",
    [
        ("text", r"(\S+)\*", r"(\d\S+)\+"),
        ("markdown", r"\*\*(\d.*?)\*\*", r"<ins>(\d.*?)<"),
        ("latex", r"textbf\{(\d.*?)\}", r"underline\{(\d.*?)\}"),
    ],
)
def test_best_and_second_best_are_marked_and_ties_share(tmp_path, format, best, second):
    for method, accuracy in (("coop", 60), ("mma", 80), ("mmrl", 70), ("a3b2", 80)):
        write_run(tmp_path, accuracy, method=method, classes="all")
    printed = a3b2("table", tmp_path, "--format", format)
    assert (re.findall(best, printed), re.findall(second, printed)) == (["80.00", "80.00"], ["70.00"])


def test_terminal_text_keeps_names_and_drops_control_characters(awkward):
    text = table_text(awkward, *EVERYTHING)
    assert f"{NAME} [[λ]=1 ]" in text and "\x1b" not in text


def test_csv_holds_no_formula(awkward):
    rows = table_csv(awkward, "--per-class")
    assert {row["class"] for row in rows} == {"cat", "dog", f"'{NAME}", "'@b"}
    assert not [value for row in rows + table_csv(awkward) for value in row.values() if value.startswith("=")]


def test_markdown_renders_names_as_text(awkward):
    markdown = pytest.importorskip("markdown")  # comes with tensorboard
    page = markdown.markdown(a3b2("table", awkward, "--format", "markdown", "--per-class"), extensions=["tables"])
    assert "<i>" not in page and "<em>" not in page
    assert NAME in [html.unescape(cell) for cell in re.findall(r"<td[^>]*>(.*?)</td>", page)]


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
@pytest.mark.parametrize("packages", ["booktabs,graphicx", "booktabs"])
def test_latex_compiles_and_keeps_names(awkward, tmp_path, packages):
    tables = a3b2("table", awkward, "--format", "latex", *EVERYTHING)
    document = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}" + f"\n{tables}\\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    log = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert log.returncode == 0, log.stdout[-2000:]
    assert "graphicx" not in packages or b"Overfull" not in log.stdout
    text = subprocess.run(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"b & 5% <i>|$x$ #{" in text and b"*[--]" in text
