import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from a3b2.config import flatten, get_cfg_default, merge, pairs
from a3b2.errors import UserError

DEFAULTS = flatten(get_cfg_default())
VALUES = {
    bool: st.booleans(),
    int: st.integers(-5, 10**6),
    float: st.floats(-1e6, 1e6),
    str: st.text("abc {}.,1", max_size=8),
}
SETTINGS = st.fixed_dictionaries(
    {}, optional={key: VALUES[type(value)] for key, value in DEFAULTS.items() if type(value) in VALUES}
)


def merged(*sources):
    cfg = get_cfg_default()
    for source in sources:
        merge(cfg, source)
    return flatten(cfg)


@given(SETTINGS, SETTINGS)
def test_later_sources_win_and_nothing_else_changes(first, second):
    assert merged(first, second) == DEFAULTS | first | second


@given(SETTINGS)
def test_yaml_and_typed_pairs_in_any_case_agree(settings):
    words = [word for key, value in settings.items() for word in (key.lower(), str(value))]
    assert merged(pairs(words)) == merged(yaml.safe_load(yaml.safe_dump(settings))) == DEFAULTS | settings


@given(st.sampled_from(sorted(DEFAULTS)), st.text(max_size=12))
def test_any_text_gives_a_value_of_the_keys_type_or_a_message(key, text):
    try:
        value = merged({key: text})[key]
    except UserError as error:
        assert key in str(error)
    else:
        assert type(value) is type(DEFAULTS[key])


@pytest.mark.parametrize("text", ["(0.5, 1)", "[0.5,1.0]", "0.5,1", "5e-1, 1"])
def test_lists_as_people_type_them(text):
    assert merged({"INPUT.RRCROP_SCALE": text})["INPUT.RRCROP_SCALE"] == [0.5, 1.0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["OPTIM.MAX_EPOCHS", "3"], "Did you mean 'OPTIM.MAX_EPOCH'"),
        (["LR", "3"], "Did you mean 'OPTIM.LR'"),
        (["OPTIM.MAX_EPOCH", "2.5"], "whole number"),
        (["OPTIM.LR", "nan"], "a number"),
        (["OPTIM.LR"], "has no value"),
    ],
)
def test_mistakes_are_named(words, message):
    with pytest.raises(UserError, match=message):
        merged(pairs(words))
