from collections import Counter
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from pplm.jobs.synthesize.prompts import assign_keywords
from pplm.jobs.synthesize.rounds import LabelRows, next_chunks, traits_of


@given(quota=st.integers(1, 60), sizes=st.lists(st.integers(1, 7), min_size=1, max_size=3))
def test_every_value_of_vary_gets_the_same_number_of_rows_to_within_one(quota, sizes):
    vary = {f"list {at}": list("abcdefg"[:size]) for at, size in enumerate(sizes)}
    traits = [traits_of(row, vary, "0") for row in range(quota)]
    for name, values in vary.items():
        counts = [sum(each[name] == value for each in traits) for value in values]
        assert max(counts) - min(counts) <= 1


def test_lists_of_the_same_length_do_not_go_together():
    vary = {"tone": ["angry", "calm"], "age": ["old", "young"]}
    assert len({tuple(traits_of(row, vary, "0").values()) for row in range(40)}) == 4


@given(
    quotas=st.lists(st.integers(1, 300), min_size=1, max_size=6),
    batch_size=st.sampled_from([1, 8, 128, 1024]),
    seed=st.integers(),
)
def test_rounds_fill_every_row_once_and_give_each_draft_a_number_of_its_own(quotas, batch_size, seed):
    labels, draw = {str(at): LabelRows(quota=quota) for at, quota in enumerate(quotas)}, Random(seed)
    filled, numbers = Counter(), Counter()
    while chunks := next_chunks(labels, batch_size):
        for label, (first, rows) in (each for chunk in chunks for each in chunk.items()):
            for number, row in enumerate(rows, first):
                numbers[label, number] += 1
                filled[label, row] += labels[label].add("cut_off" if draw.random() < 0.2 else None, row)
    assert filled == Counter((label, row) for label, own in labels.items() for row in range(own.quota))
    assert set(numbers.values()) == {1}


def test_keywords_are_used_by_weight_and_a_later_chunk_goes_on_from_there():
    def used(before, prompts):
        weights = {"common": 4**2.5, "rare": 2**2.5, "seldom": 1.0}
        return {word for own in assign_keywords(weights, before, prompts, Random(0)) for word in own}

    assert used(0, 1) == {"common", "rare"} and "seldom" in used(1, 1) | used(2, 1)


@given(seed=st.integers())
def test_each_prompt_gets_a_rare_word_and_a_typical_one_but_never_two_forms_of_a_word(seed):
    rare, typical = dict.fromkeys(["vault", "master", "secret"], 1), dict.fromkeys(["card", "change", "code"], 2)
    assigned = assign_keywords(rare | typical, 0, 3, Random(seed))
    assert sorted(word for own in assigned for word in own) == sorted(rare | typical)
    assert [len(rare.keys() & own) for own in assigned] == [1, 1, 1]
    assert assign_keywords({"Returns": 1, "return": 2}, 0, 1, Random(seed)) == [["Returns"]]
