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
        ('"""A docstring."""', 'display_name = "Mine"', False),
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
        ("torch.load(HERE.parent / 'above.pt')", ["../above.pt"]),
        ("open(join(HERE, '..', 'far', f'{name}.json'))", ["prompts.json", "old_prompts.json", "../far/dtd.json"]),
        ("open(f'HOME/texts/{name}.csv')", ["texts/dtd.csv"]),
        ("LOG = HERE / 'notes.txt'\ndef log():\n    open(LOG, mode='a')", []),
        ("def a(self):\n    self.to = f'{x}.json'\ndef b(self):\n    self.to.write_text('')", []),
        ("def a():\n    p = 'notes.txt'; p.open('w')\ndef b():\n    p = 'prompts.json'", ["prompts.json"]),
        ("x = load('prompts.json'); torch.save(x, 'notes.txt')", ["prompts.json"]),
        ("open('notes.txt', 'a'); torch.save(x, 'prompts.json')", []),
        ("'It reads prompts.json'", []),
    ],
)
def test_the_data_files_are_those_that_it_names(tmp_path, line, read):
    home = tmp_path / "home"
    (home / "texts").mkdir(parents=True)
    (tmp_path / "far").mkdir()
    for name in [
        "prompts.json",
        "old_prompts.json",
        "notes.txt",
        "texts/dtd.txt",
        "texts/dtd.csv",
        "../above.pt",
        "../far/dtd.json",
    ]:
        (home / name).touch()
    version(home, line.replace("HOME", str(home)))
    assert {file for file, _ in code.read_code(home / "mine.py").data} == {(home / name).resolve() for name in read}


@pytest.mark.parametrize("named", ["texts", "texts/dtd.txt"])
def test_a_file_that_an_option_names_counts(lab, tmp_path, named):
    plugin = write_plugin(tmp_path, ('"GAIN": 1.0', '"GAIN": 1.0, "FILE": ""'))
    options = {"plugins": plugin, "settings": {"TRAINER.SHIFT.FILE": str(tmp_path / named)}, "name": "Ours"}
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/dtd.txt").write_text("before")
    trained, _ = lab.run("shift", **options)
    a3b2.load_run(trained, plugin=plugin)
    (tmp_path / "texts/dtd.txt").write_text("after")
    assert lab.run("shift", seeds=2, **options)[0].parent != trained.parent
    assert set(a3b2.table_frame(lab.output).n) == {1}
    with pytest.raises(a3b2.UserError, match="a file that it reads"):
        a3b2.load_run(trained, plugin=plugin)
    flags = ("--plugin", plugin, "--trainer", "shift", "--eval-only", "--model-dir", trained)
    lab.train(*flags, "DATASET.SUBSAMPLE_CLASSES", "new")
    assert a3b2.table_frame(lab.output).variant.str.contains("test.files=").any()


def test_a_helper_above_a_plugin_counts_if_the_plugin_reaches_for_it(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "common.py").touch()
    version(tmp_path / "home", "import sys; sys.path.insert(0, '..'); import common")
    assert tmp_path / "common.py" in dict(code.read_code(tmp_path / "home/mine.py").sources)


def test_an_edit_to_another_trainer_of_a_checkout_does_not_count(tmp_path):
    checkout = shutil.copytree(REPO / "tests/dassl_repository", tmp_path / "theirs")
    script, versions = checkout / "train.py", set()
    script.write_text("import trainers.other\n" + script.read_text())
    for gain in (1, 2):
        (checkout / "trainers/other.py").write_text(f"@TRAINER_REGISTRY.register()\nclass Other:\n    GAIN = {gain}")
        versions.update((method.id, method.code.version) for method in find_methods([checkout]).methods if method.label)
    assert sorted(name for name, _ in versions) == ["theirs:CoOp", "theirs:Other", "theirs:Other"]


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
