"""Which settings tell runs apart."""

from collections import Counter

from hypothesis import example, given
from hypothesis import strategies as st

from a3b2.runs.naming import folder_name
from a3b2.runs.settings import differences, effective, settings_digest
from tests.lab import SHIPPED, resolve


def test_a_new_key_at_its_default_invalidates_no_old_run():
    old, defaults = {"OPTIM.LR": 0.1}, {"OPTIM.LR": 0.3, "NEW": 1}
    assert differences(old, {**old, "NEW": 1}, defaults) == []
    assert settings_digest(old, {"OPTIM.LR": 0.3}) == settings_digest({**old, "NEW": 1}, defaults)
    assert differences(old, {**old, "NEW": 2}, defaults) == ["NEW was 1, is 2"]


@given(st.text(min_size=1), st.text(min_size=1))
@example("a/b", "a b")
@example("x" * 300 + "a", "x" * 300 + "b")
def test_different_variants_get_different_folders_of_one_level(first, second):
    names = folder_name("recipe", first), folder_name("recipe", second)
    assert (names[0] == names[1]) == (first == second)
    assert "/" not in names[0]
    assert len(names[0].encode()) < 240


def test_what_changes_no_result_changes_no_recipe(tmp_path):
    def row(text):
        (tmp_path / "mine.yaml").write_text(text)
        return resolve("coop", config_file=tmp_path / "mine.yaml").row

    harmless = "# notes\nRECIPE: {FOOTNOTES: [Mine.]}\nDATALOADER: {NUM_WORKERS: 3}\nOPTIM: {MOMENTUM: 0.9, LR: 0.1}"
    assert row("OPTIM.LR: 0.1") == row(harmless) != row("OPTIM.LR: 0.2")


def test_a_new_engine_key_must_not_rename_overrides():
    """An override is named by its last part, unless another key ends so too."""
    for method in SHIPPED:
        leaves = Counter(key.rpartition(".")[2] for key in effective(resolve(method).config))
        assert {leaf for leaf, count in leaves.items() if count > 1} == {"NAME", "SAMPLER"}, method
