"""A checkout runs with the config that its own train.py resolves."""

import json
import re

import pytest

from a3b2.compat import keys
from a3b2.compat.keys import REVISION_KEY
from a3b2.records import read_record

DERIVE = (
    "cfg.OPTIM.MAX_EPOCH = 2 if cfg.DATASET.NUM_SHOTS == 1 else 5; "
    "cfg.TRAINER.TOY.DERIVED = len(cfg.DATASET.NAME) if cfg.TRAINER.TOY.SWITCH else 0"
)


def test_setup_cfg_sees_the_shots_and_the_pairs_and_what_it_derives_names_no_row(toy):
    toy.write(derive=DERIVE)
    switch = ("trainer.toy.switch", "true")
    output = toy.run(toy.training(*switch), toy.training(*switch, "DATASET.NUM_SHOTS", 2, to="dtd", dataset="dtd"))
    assert "TOY epochs 2 derived 7" in output and "TOY epochs 5 derived 19" in output
    rows = {read_record(toy.lab.output / name).identity.row for name in ("trained", "dtd")}
    assert [row.overrides for row in rows] == [(("SWITCH", "True"),)]


def test_a_pair_that_setup_cfg_would_replace_is_kept(toy):
    toy.write(derive=DERIVE)
    assert "TOY epochs 1 " in toy.run(toy.training("OPTIM.MAX_EPOCH", 1))


def test_its_own_flags_have_their_defaults_and_can_be_given(toy):
    toy.write(
        flags='parser.add_argument("--a-note", default="none"); parser.add_argument("--double", action="store_true")',
        extend="cfg.TRAINER.TOY.NOTE = args.a_note * (1 + args.double)",  # the script's global `args`
    )
    given = toy.training("FLAGS.a-note", "007", "FLAGS.double", True, to="given")
    assert "Did you mean 'double'" in toy.run(toy.training(), given, toy.training("FLAGS.doubel", 1), status=1)
    records = [read_record(toy.lab.output / name) for name in ("trained", "given")]
    assert [record.config["TRAINER.TOY.NOTE"] for record in records] == ["none", "007007"]
    assert records[1].identity.row.overrides == (("a_note", "007"), ("double", "True"))


def test_a_required_flag_is_asked_for(toy):
    toy.write(
        flags='parser.add_argument("--k", type=int, required=True)', derive="cfg.TRAINER.TOY.DERIVED = args.k + 1"
    )
    output = toy.run(toy.training("FLAGS.k", 3), toy.training(to="other"), status=1)
    assert "derived 4" in output and "required: --k" in output


def test_a_key_that_only_the_trainer_names_can_be_given(toy):
    toy.write(methods='def check_cfg(self, cfg): print("fusing", cfg.TRAINER.TOY.FUSING)')
    output = toy.run(toy.training("TRAINER.TOY.FUSING", "mean"), toy.training("TRAINER.TOY.FUSIN", 1), status=1)
    assert "fusing mean" in output and "Unknown config key" in output


def test_its_file_for_the_data_set_counts_and_a_recipe_section_does_not(toy):
    files = {"configs/datasets/eurosat.yaml": "DATASET: {NAME: EuroSAT}\nTRAINER: {TOY: {DERIVED: 3}}"}
    toy.write(files=files, yaml="RECIPE: {FOOTNOTES: [Chosen on validation.]}")
    assert "derived 3" in toy.run()


def test_files_for_data_sets_may_lie_in_folders_and_none_is_guessed_among_several(toy):
    text = "DATASET: {{NAME: {}}}\nTRAINER: {{TOY: {{DERIVED: {}}}}}".format
    files = {
        "a/eurosat": text("EuroSAT", 3),
        "a/dtd": text("DescribableTextures", 4),
        "b/dtd": text("DescribableTextures", 5),
    }
    toy.write(files={f"configs/datasets/{name}.yaml": content for name, content in files.items()})
    output = toy.run(toy.training(), toy.training(to="dtd", dataset="dtd"))
    assert re.findall(r"derived (\d)", output) == ["3", "0"]


@pytest.mark.parametrize("extend", ["", 'cfg.DEVICE = "cuda:1"'])
def test_the_trainer_reads_the_runs_device_and_stays_on_it(toy, extend):
    methods = """
    def build_model(self):
        assert torch.device(self.cfg.DEVICE).type == "cpu"
        self.device = torch.device("cuda:0")
        assert torch.zeros(1, device="cuda").to(self.device).is_cpu
        super().build_model()
    """
    toy.write(extend=extend, methods=methods)
    assert "* total: 18" in toy.run(toy.training("USE_CUDA", False))


def test_a_run_of_revision_1_is_never_taken_for_a_new_one(toy):
    toy.write()
    toy.run()
    for name in ("run.json", "result.json"):
        stored = json.loads((toy.lab.output / "trained" / name).read_text())
        del stored["settings"][REVISION_KEY]
        (toy.lab.output / "trained" / name).write_text(json.dumps(stored))
    assert f"{REVISION_KEY} was 1, is 2" in toy.run(status=1)


def test_runs_of_another_revision_are_another_row(toy, monkeypatch):
    toy.write()
    toy.run()
    monkeypatch.setattr(keys, "REVISION", 1)
    toy.run(toy.training(to="old"))
    new, old = (read_record(toy.lab.output / name).identity.row for name in ("trained", "old"))
    assert new.recipe_digest != old.recipe_digest
