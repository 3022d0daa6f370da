"""What counts as a method's code, and as an edit to it."""

import shutil

import pytest

import a3b2
from a3b2.methods import code
from a3b2.runs.methods import find_methods
from a3b2.runs.workers import Worker
from a3b2.shipped import SHIPPED, Part, version_of
from scripts.update_shipped import present_parts
from tests.lab import REPO, resolve
from tests.plugin import write_plugin

SOURCE = '''
class Model:
    """A docstring."""

def step(x, /, *rest, scale: float = 1e-3, **more):
    for a, (b, c) in x:  # a comment
        print(f"{a!r:>{b}} {c['k']}", b"raw", None, ..., [*rest][1:, ::2])
    return lambda: {**more}
'''


def version(folder, text, name="mine.py"):
    (folder / name).write_text(text)
    return code.read_code(folder / name).version


def test_the_shipped_file_is_up_to_date():
    stored = {name: part.digest for name, part in SHIPPED.parts.items()}
    assert present_parts() == stored, "Run `python scripts/update_shipped.py`; its --help says how to keep runs apart."


def test_a_digest_is_the_same_in_every_version_of_python(tmp_path):
    assert version(tmp_path, SOURCE) == "6a575c3132d2"


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ('"""A docstring."""', "pass", False),
        ("    for a", '    """New."""\n\n    for a', False),
        ("# a comment", "", False),
        ("1e-3", "0.001", False),
        ("print(f", "print(\n            f", False),
        ('b"raw"', "b'raw'", False),
        ("\n", "\r\n", False),
        ("1e-3", "1e-4", True),
        ('b"raw"', '"raw"', True),
        ("[1:, ", "[:1, ", True),
        ("!r", "", True),
        ("    return", "        return", True),
    ],
)
def test_only_what_python_runs_counts(tmp_path, old, new, counts):
    assert old in SOURCE
    assert (version(tmp_path, SOURCE) != version(tmp_path, SOURCE.replace(old, new))) == counts


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("open(HERE / 'prompts.json')", ["prompts.json"]),
        ("open(HERE / 'texts' / f'{name}.txt')", ["notes.txt", "texts/dtd.txt"]),
        ("open('texts/{}.csv'.format(name))", ["texts/dtd.csv"]),
        ("open(name + '_prompts.json')", ["old_prompts.json"]),
        ("torch.load('../above.pt')", ["../above.pt"]),
        ("open('notes.txt', 'a'); torch.save(x, 'prompts.json')", []),
        ("'It reads prompts.json'", []),
    ],
)
def test_the_data_files_are_those_that_it_names(tmp_path, line, read):
    home = tmp_path / "home"
    (home / "texts").mkdir(parents=True)
    for name in ("prompts.json", "old_prompts.json", "notes.txt", "texts/dtd.txt", "texts/dtd.csv", "../above.pt"):
        (home / name).touch()
    version(home, line)
    assert [file for file, _ in code.read_code(home / "mine.py").data] == [home / name for name in read]


def test_a_file_that_an_option_names_counts(lab, tmp_path):
    plugin, rows = write_plugin(tmp_path, ('"GAIN": 1.0', '"GAIN": 1.0, "FILE": ""')), set()
    for text in "ab":
        (tmp_path / "prompts.txt").write_text(text)
        rows.add(resolve("shift", settings={"TRAINER.SHIFT.FILE": str(tmp_path / "prompts.txt")}, plugin=plugin).row)
    assert len(rows) == 2


def test_the_engine_is_no_part_of_a_plugin_that_lies_beside_it():
    assert code.source_files([REPO / "train.py"], REPO) == [REPO / "train.py"]


@pytest.mark.parametrize(
    ("line", "imported"),
    [
        ("from .a3b2 import A3B2", ["a3b2.py"]),
        ("from . import mma", ["mma.py"]),
        ("from trainers.maple import MaPLe", ["maple.py", "coop.py"]),
        ("from a3b2.trainers import coop", ["coop.py"]),
        ("from a3b2.trainers._ops.gate import G", ["_ops/gate.py", "_ops/__init__.py", "rpo.py"]),
        ("import a3b2, a3b2.engine, trainers", []),
    ],
)
def test_each_spelling_of_an_import_is_followed(tmp_path, monkeypatch, line, imported):
    folder = shutil.copytree(code.TRAINERS, tmp_path / "trainers")
    monkeypatch.setattr(code, "TRAINERS", folder)
    (folder / "_ops").mkdir()
    for name, text in (("mine.py", line), ("_ops/__init__.py", "X = 1"), ("_ops/gate.py", "from ..rpo import RPO")):
        (folder / name).write_text(text)
    assert code.source_files([folder / "mine.py"], folder) == [folder / name for name in ("mine.py", *imported)]


def test_a_worker_refuses_code_that_was_edited_after_the_plan(tmp_path):
    method = find_methods([write_plugin(tmp_path)]).find("shift")
    write_plugin(tmp_path, ("+ self.options", "- self.options"))
    with pytest.raises(a3b2.UserError, match="edited after this sweep began"):
        Worker().call(method.load, fresh=True)
    assert method.load().__name__ == "Shift"  # this process still has the planned code


def test_our_own_change_of_results_is_a_numbered_version_and_no_edit(monkeypatch):
    own = [("", "mine"), ("trainers/coop.py", SHIPPED.parts["trainers/coop.py"].digest)]
    before = version_of(own)
    monkeypatch.setitem(SHIPPED.parts, "trainers/coop.py", Part(own[1][1], changes=1))
    row = resolve("kgcoop").row
    assert (row.version_tags, row.edited) == (["code=v2"], False)
    assert resolve("mma").row.version_tags == []
    assert version_of(own) != before
