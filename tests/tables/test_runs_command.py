"""`a3b2 runs`: listing, hiding and removing experiments."""

import pytest
from click.testing import CliRunner

from a3b2.cli import main
from a3b2.locks import locked
from a3b2.output_parser import runs_frame, table_frame
from tests.tables.trees import a3b2, invoke, start_run, table_csv, table_text, write_base2new, write_log, write_run

SCORED_ONLY = {"classes": "new", "code": "aaaaaa", "method": "mine:Mine", "day": 1}


@pytest.fixture
def output(tmp_path):
    """Three versions of a plug-in, and a baseline."""
    for day, code in enumerate(("aaaaaa", "bbbbbb", "cccccc"), 1):
        of = {"method": "mine:Mine", "code": code, "day": day, "digests": {"training": code}}
        write_base2new(tmp_path / code, [70 + day, 72], [60, 60], **of)
    write_base2new(tmp_path / "coop", [80], [50], method="coop")
    return tmp_path


def listed(output):
    return [" ".join(line.split()) for line in a3b2("runs", output).splitlines()[4:] if line]


def id_of(output, text):
    (line,) = [line for line in listed(output) if text in line]
    return line.split()[0]


def files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_list_has_name_version_date_state_seeds_and_size(output):
    failed = start_run(output, method="coop", seed=2)
    (failed / "error.txt").write_text("out of memory")
    (failed / "model.safetensors").write_bytes(bytes(2_500_000))
    assert [line.partition(" ")[2] for line in listed(output)[:3]] == [
        "COOP shipped 2026-01-01 base2new DTD 16 2 done, 1 failed 1,2 2.5",
        "MINE v1 2026-01-01 base2new DTD 16 done 1,2 0.0",
        "MINE v2 2026-01-02 base2new DTD 16 done 1,2 0.0",
    ]


def test_a_hidden_experiment_leaves_every_table_and_comes_back(output, caplog):
    before, chosen = table_text(output), id_of(output, "v1")
    a3b2("runs", output, "--hide", chosen)
    write_run(output / "later", 10, sample=100, **SCORED_ONLY)
    text = table_text(output, "--per-seed", "--cost")
    assert "v1" not in text and "MINE v3 (2026-01-03)" in text and "Left out: 5 hidden runs" in text
    assert "code=aaaaaa" not in {*table_frame(output).variant, *runs_frame(output).variant}
    assert "5 hidden runs" in caplog.text and "5 hidden runs" in invoke("table", output, "--format", "csv").stderr
    assert "done, hidden" in listed(output)[1] and listed(output)[1].startswith(chosen)
    a3b2("runs", output, "--remove", "mine [sample=100]", "--yes")
    a3b2("runs", output, "--show", chosen)
    assert table_text(output) == before


def test_the_report_leaves_out_what_is_hidden_and_one_version_left_is_plain(output):
    a3b2("runs", output, "--hide", "Mine v1", "--hide", "mine v3", "--hide", "coop")
    assert "MINE 2 72.00" in table_text(output) and {row["variant"] for row in table_csv(output)} == {""}
    a3b2("report", output)
    page = (output / "report/index.html").read_text(encoding="utf-8")
    assert "10 hidden runs" in page and "COOP" not in page
    a3b2("runs", output, "--hide", "mine")
    assert "14 hidden runs" in invoke("table", output).output


def test_removing_asks_first(output):
    before = files(output)
    for answer in ("n\n", ""):
        result = CliRunner().invoke(main, ["runs", str(output), "--remove", "mine v1"], input=answer)
        assert result.exit_code == 1 and "of 4 runs?" in result.output and files(output) == before
    assert CliRunner().invoke(main, ["runs", str(output), "--remove", "mine v1"], input="y\n").exit_code == 0
    assert files(output) == {path: data for path, data in before.items() if "aaaaaa" not in path.parts}
    assert not (output / "aaaaaa").exists()


def test_a_number_that_removing_would_pass_on_needs_the_question(output):
    before = files(output)
    assert "give ids" in invoke("runs", output, "--remove", "mine v1", "--yes").output
    assert files(output) == before


def test_removing_takes_the_evaluations_and_spares_all_else(output):
    trained = write_run(output / "aaaaaa", 71, **SCORED_ONLY | {"classes": "base"}, digests={"training": "aaaaaa"})
    earlier = write_run(output, 55, departures=(("epoch", "2"),), digests={"training": "aaaaaa"}, **SCORED_ONLY)
    nested = write_run(trained / "tensorboard", 80, method="mma")
    ours = [
        trained / name for name in ("model.safetensors", "model-2.safetensors", "tensorboard/events.out.tfevents.1")
    ]
    theirs = [trained / "notes.txt", trained / "model-merged.safetensors"]
    for path in ours + theirs:
        path.write_text("x")
    assert f"Other files remain in {trained}" in a3b2("runs", output, "--remove", id_of(output, "MINE v1"), "--yes")
    assert set(files(output / "aaaaaa")) == {*theirs, *files(nested)} and (nested / "result.json").exists()
    assert not earlier.exists()


def test_nothing_is_removed_while_one_of_the_runs_is_in_progress(output):
    running = start_run(output / "zz", method="coop", seed=2)
    with locked(running / ".lease", "training"):
        assert "2 done, 1 running" in listed(output)[0]
        before = set(files(output))
        result = invoke("runs", output, "--remove", "coop", "--yes")
        assert result.exit_code == 1 and "in progress" in result.output and set(files(output)) == before


def test_dassl_logs_can_be_hidden_and_are_never_removed(output):
    write_log(output / "dtd/MaPLe/c_16shots/seed1", 61.5)
    chosen = id_of(output, "MaPLe")
    assert "only what it wrote" in invoke("runs", output, "--remove", chosen, "--yes").output
    a3b2("runs", output, "--hide", chosen)
    assert "MaPLe" not in table_text(output) and (output / "dtd/MaPLe/c_16shots/seed1/log.txt").exists()


def test_a_mistyped_experiment_changes_nothing(output):
    before = files(output)
    result = invoke("runs", output, "--remove", "coop", "--remove", "mien", "--yes")
    assert result.exit_code == 1 and "Did you mean 'MINE'" in result.output and files(output) == before
