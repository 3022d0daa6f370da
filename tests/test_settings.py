"""Which settings tell runs apart."""

from hypothesis import given
from hypothesis import strategies as st

from a3b2.runs.settings import differences, folder_name, settings_digest


def test_a_new_key_at_its_default_invalidates_no_old_run():
    old, defaults = {"OPTIM.LR": 0.1}, {"OPTIM.LR": 0.3, "NEW": 1}
    assert differences(old, {**old, "NEW": 1}, defaults) == []
    assert settings_digest(old, {"OPTIM.LR": 0.3}) == settings_digest({**old, "NEW": 1}, defaults)
    assert differences(old, {**old, "NEW": 2}, defaults) == ["NEW was 1, is 2"]


@given(st.text(min_size=1), st.text(min_size=1))
def test_different_variants_get_different_folders_of_one_level(first, second):
    names = folder_name("recipe", first), folder_name("recipe", second)
    assert (names[0] == names[1]) == (first == second)
    assert "/" not in names[0]
    assert len(names[0].encode()) < 240
