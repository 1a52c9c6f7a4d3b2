from collections import Counter
from itertools import islice
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from pplm.jobs.synthesize.rows import Candidate, LabelRows, hands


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


def test_keywords_are_dealt_by_weight_and_a_later_chunk_goes_on_from_there():
    rows, weights = LabelRows(9, {}, "0"), {"common": 16.0, "rare": 4.0, "rarest": 1.0}
    dealt = list(islice(rows.keywords_due(weights, 0.5), 14))
    assert Counter(dealt) == {"common": 8, "rare": 4, "rarest": 2}
    blank = {"label": "", "traits": {}, "request": "", "text": "", "token_ids": [], "perplexity": 1, "fault": None}
    rows.take_in([Candidate(words=dealt[:3], **blank)], {})
    assert list(islice(rows.keywords_due(weights, 0.5), 11)) == dealt[3:]


@given(seed=st.integers())
def test_each_text_gets_a_rare_word_and_a_typical_one_but_never_two_forms_of_a_word(seed):
    rare, typical = ["vault", "master", "secret"], ["card", "change", "code"]
    dealt = hands([*rare, *typical], 3, Random(seed))
    assert sorted(word for hand in dealt for word in hand) == sorted(rare + typical)
    assert [len(set(hand) & set(rare)) for hand in dealt] == [1, 1, 1]
    assert hands(["Returns", "return"], 1, Random(seed)) == [["Returns"]]
