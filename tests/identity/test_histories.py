"""Random histories of edits, reverts, runs, deletions and merges."""

import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import a3b2
from a3b2.records import read_record
from tests.lab import Lab
from tests.plugin import write_plugin
from tests.tiny import write_tiny_clip

BIT = st.integers(0, 1)
EDITS = st.sets(st.sampled_from(["code", "comment", "data file", "recipe", "other case", "photos"]), max_size=2)
RUNS = st.tuples(st.sampled_from(["dtd", "photos"]), st.sampled_from([1.0, 2.0]), st.sampled_from([1, 2]), BIT)
HISTORIES = st.lists(st.tuples(EDITS, RUNS, st.sampled_from([None, None, "merge", 0, 1, 2])), min_size=4, max_size=8)

FOLDERS = {}  # by inputs, over all histories


def write_files(home, images, edited):
    """The user's files with just these edits."""
    gain = "self.options.GAIN * json.loads(Path(__file__).with_name('gain.json').read_text())"
    write_plugin(
        home,
        ("import torch", "import json, torch\nfrom pathlib import Path" + "  # mine" * ("comment" in edited)),
        ("+ self.options.GAIN", f"{'-' if 'code' in edited else '+'} {gain}"),
    )
    (home / "gain.json").write_text("30" if "data file" in edited else "1")
    case = f"{{datasets: [eurosat], OPTIM.LR: {0.3 if 'other case' in edited else 0.4}}}"
    (home / "mine.yaml").write_text(f"OPTIM: {{LR: {0.2 if 'recipe' in edited else 0.1}}}\nRECIPE: {{CASES: [{case}]}}")
    shutil.copytree(images, home / "photos", dirs_exist_ok=True)
    if "photos" in edited:
        shutil.rmtree(home / "photos/car")


@pytest.fixture(scope="module")
def shallow_clip(tmp_path_factory):
    return write_tiny_clip(tmp_path_factory.mktemp("weights") / "shallow", depth=1)


@settings(max_examples=12, phases=[Phase.generate])  # shrinking a failure would take minutes
@given(history=HISTORIES)
def test_a_folder_never_depends_on_the_history_and_no_cell_mixes_inputs(shallow_clip, trees, history):
    with tempfile.TemporaryDirectory() as scratch:
        home, edited, held = Path(scratch), set(), ({}, {})
        labs = [Lab(shallow_clip, trees, home / name) for name in ("one", "two")]
        for edits, (dataset, gain, seed, place), afterwards in history:
            edited ^= edits  # the same edit again reverts it
            write_files(home, trees / "dtd/images", edited)
            row, column = (frozenset(edited - {"comment", "photos"}), gain), (dataset, dataset in edited)
            options = {"plugins": home / "mine.py", "protocol": "fewshot", "seeds": seed}
            overrides = {"TRAINER.SHIFT.GAIN": gain, "OPTIM.MAX_EPOCH": 1}
            (folder,) = labs[place].run(
                "shift", home / dataset if dataset == "photos" else dataset, overrides, **options
            )
            relative = folder.relative_to(labs[place].output)
            assert FOLDERS.setdefault((row, column, seed), relative) == relative
            assert len(set(FOLDERS.values())) == len(FOLDERS)
            held[place][row, column, seed] = read_record(folder).scores.accuracy
            if afterwards == "merge":
                shutil.copytree(labs[place].output, labs[1 - place].output, dirs_exist_ok=True)
                held[1 - place].update(held[place])
            elif afterwards is not None and afterwards < len(held[place]):
                inputs = list(held[place])[afterwards]
                shutil.rmtree(labs[place].output / FOLDERS[inputs])
                del held[place][inputs]
        if held[0] | held[1]:
            assert_table_shows(home, held[0] | held[1])  # both outputs together


def assert_table_shows(output, runs):
    expected = defaultdict(list)
    for (row, column, _), accuracy in runs.items():
        expected[row, column].append(accuracy)
    table = a3b2.table_frame(output)
    table = table[~table.dataset.str.startswith("average")]
    shown = sorted((cell.n, round(cell.mean, 6)) for cell in table.itertuples())
    assert shown == sorted((len(seeds), round(fmean(seeds), 6)) for seeds in expected.values())
    assert table.variant.str.replace(r",splitfile=\w+", "", regex=True).nunique() == len({row for row, _ in expected})
    assert table.dataset.nunique() == len({column for _, column in expected})
