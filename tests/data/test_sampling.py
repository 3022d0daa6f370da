import math
import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from a3b2.data import DatasetBase
from a3b2.data.sampling import draw_few_shot, kept_labels, stratified_sample
from a3b2.data.split import Contents, Row, Split, make_split

quick = settings(max_examples=60)


def labelled(labels, prefix=""):
    return [Row(f"{prefix}{index}", label, f"class {label}") for index, label in enumerate(labels)]


@st.composite
def shuffled_rows(draw, smallest=1):
    sizes = draw(st.lists(st.integers(smallest, 20), min_size=1, max_size=8))
    return labelled(draw(st.permutations([label for label, size in enumerate(sizes) for _ in range(size)])))


def sizes_of(items):
    return Counter(item.label for item in items)


def test_classes_are_visited_in_order_of_first_appearance():
    train, val = draw_few_shot(labelled([2, 0, 1] * 10), labelled([2, 0, 1] * 5), shots=2, seed=1)
    assert [int(row.key) for row in train] == [6, 3, 13, 4, 23, 29]
    assert [int(row.key) for row in val] == [9, 12, 4, 1, 11, 2]


@quick
@given(shuffled_rows(), shuffled_rows(), st.integers(1, 16), st.integers(0, 99))
def test_a_draw_takes_the_shots_of_each_class_with_or_without_dassls_interface(train, val, shots, seed):
    before = random.getstate()
    drawn = draw_few_shot(train, val, shots, seed)
    assert random.getstate() == before
    for whole, part, limit in zip((train, val), drawn, (shots, min(shots, 4)), strict=True):
        assert len(set(part) & set(whole)) == len(part)
        assert sizes_of(part) == {label: min(size, limit) for label, size in sizes_of(whole).items()}
    random.seed(seed)
    generate = DatasetBase().generate_fewshot_dataset
    assert (generate(train, num_shots=shots), generate(val, num_shots=min(shots, 4))) == drawn


@quick
@given(shuffled_rows())
def test_base_and_new_share_out_the_classes_in_order(rows):
    contents = Contents(Split(rows, [], rows, "rows"), str, "")
    count = len(sizes_of(rows))
    half = math.ceil(count / 2)
    base, new = (contents.items(rows, kept_labels(count, name)) for name in ("base", "new"))
    assert [(item.key, item.label, item.classname) for item in base] == [row for row in rows if row.label < half]
    assert [(item.key, item.label + half, item.classname) for item in new] == [r for r in rows if r.label >= half]


@quick
@given(shuffled_rows(), st.integers(1, 100))
def test_a_sample_is_stratified_nested_and_blind_to_list_order(rows, size):
    sample = stratified_sample(rows, size)
    assert len(sample) == min(size, len(rows))
    assert sample == [row for row in rows if row in sample]
    assert set(sample) <= set(stratified_sample(rows[::-1], size + 1))
    whole, taken = sizes_of(rows), sizes_of(sample)
    assert len(taken) == min(size, len(whole))
    assert max((taken[label] - 1) / whole[label] for label in whole) <= min(
        taken[label] / whole[label] for label in whole
    )


@quick
@given(shuffled_rows(smallest=2))
def test_a_made_split_uses_each_image_once_and_keeps_copies_together(rows):
    copies = [row._replace(key=f"{row.key} copy") for row in rows[::2]]
    split = make_split(rows + copies, lambda row: row.key.split()[0], "rows")
    assert sorted(split.train + split.val + split.test) == sorted(rows + copies)
    assert sum(len({row.key.split()[0] for row in part}) for part in split.parts) == len(rows)
    assert sizes_of(split.train).keys() == sizes_of(split.test).keys() == sizes_of(rows).keys()
