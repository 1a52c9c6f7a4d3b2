from collections import Counter
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from pplm.jobs.synthesize.prompts import assign_keywords
from pplm.jobs.synthesize.rows import LabelRows


@given(quota=st.integers(1, 60), sizes=st.lists(st.integers(1, 7), min_size=1, max_size=3))
def test_every_value_of_vary_gets_the_same_number_of_rows_to_within_one(quota, sizes):
    vary = {f"list {at}": list("abcdefg"[:size]) for at, size in enumerate(sizes)}
    traits = list(map(LabelRows(quota, vary, "0").traits, range(quota)))
    for name, values in vary.items():
        counts = [sum(each[name] == value for each in traits) for value in values]
        assert max(counts) - min(counts) <= 1


def test_lists_of_the_same_length_do_not_go_together():
    rows = LabelRows(40, {"tone": ["angry", "calm"], "age": ["old", "young"]}, "0")
    assert len({tuple(rows.traits(row).values()) for row in range(40)}) == 4


def test_keywords_are_used_by_weight_and_a_later_chunk_goes_on_from_there():
    def used(before, prompts):
        weights = {"common": 4**2.5, "rare": 2**2.5, "seldom": 1.0}
        return {word for own in assign_keywords(weights, Counter(before), prompts, Random(0)) for word in own}

    assert used({}, 1) == {"common", "rare"} and used({"common": 8, "rare": 4}, 1) == {"seldom"}


@given(seed=st.integers())
def test_each_prompt_gets_a_rare_word_and_a_typical_one_but_never_two_forms_of_a_word(seed):
    rare, typical = dict.fromkeys(["vault", "master", "secret"], 1), dict.fromkeys(["card", "change", "code"], 2)
    assigned = assign_keywords(rare | typical, Counter(), 3, Random(seed))
    assert sorted(word for own in assigned for word in own) == sorted(rare | typical)
    assert [len(rare.keys() & own) for own in assigned] == [1, 1, 1]
    assert assign_keywords({"Returns": 1, "return": 2}, Counter(), 1, Random(seed)) == [["Returns"]]
