from functools import cache
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from pplm.jobs.train_generator import vocabularies
from pplm.jobs.train_generator.spec import DEFAULT_BASE, DEFAULT_DECODER, MaskedLmSpec
from pplm.models.trained import pointers
from pplm.models.trained.tokenizer import TextTokenizer
from tests.support.generators import NAMED, PAIRS, TEXTS, backbone_of, begun, write

BASES = [DEFAULT_BASE, DEFAULT_DECODER]


@cache
def fitted(base):
    saved = vocabularies.pretrained(AutoTokenizer.from_pretrained(base), ["A b"]) | {"pointers": 16}
    sources, targets = ([each[side] for each in NAMED] for side in ("source", "target"))
    return pointers.Pointers(pointers.fitted(sources, targets), TextTokenizer(saved))


@pytest.mark.parametrize(
    ("source", "spans"),
    [
        ("name[Fox and Hounds], food[soup]", ["Fox and Hounds"]),
        ('{"name": "St. Elmo", "food": "dim sum"}', ["St. Elmo", "dim sum"]),
        ("Bank of Åland soup Okonkwo's pizza", ["Bank of Åland", "Okonkwo's"]),
        ("name[Mira], food[soup]", ["Mira"]),  # it is in many sources, but their targets repeat it
        ("food[soup]", []),
    ],
)
def test_names_and_unknown_words_get_pointers(source, spans):
    assert list(fitted(DEFAULT_BASE).source(source).spans.values()) == spans


def test_a_field_keeps_its_pointer_wherever_it_stands():
    first, second = map(fitted(DEFAULT_BASE).source, ("name[Zed], food[kelp]", "food[kelp], name[Zed]"))
    assert first.spans == second.spans and len(first.spans) == 2


@pytest.mark.parametrize("base", BASES)
@given(name=st.from_regex(r"[A-ZÉØЖ][a-zéßж]{1,8}(( | & |-)[A-Z][a-z0-9]{1,5}){0,2}", fullmatch=True))
def test_any_name_comes_back_exactly_and_the_target_never_spells_it(base, name):
    copier, target = fitted(base), "{0} sold soup at £5 ({0}), said {0}."
    spans = copier.source(f"name[X{name}], food[soup]").spans
    tokens = copier.target(target.format(f"X{name}"), spans)
    assert copier.render(spans, tokens) == target.format(f"X{name}")
    assert tokens == copier.target(target.format("Zed"), copier.source("name[Zed]").spans)


def test_spans_past_the_last_pointer_or_the_source_s_end_are_spelt():
    copier, source = fitted(DEFAULT_DECODER), ", ".join(f"Zed{at}" for at in range(40))
    assert len(spans := copier.source(source).spans) <= 16
    assert copier.render(spans, copier.target(source, spans)) == source
    assert copier.render({}, copier.pair(source, "Zed3 left", 2, Random(0))[1]) == "Zed3 left"


@pytest.mark.parametrize("kind", ["seq2seq", "tuned of pairs"])
@pytest.mark.slow
def test_a_trained_model_writes_names_that_it_has_never_seen(kind):
    (run := begun(kind, examples=NAMED, steps=120, batch_size=12)).advance()
    model, names = backbone_of(run), ["Chez Amélie", "iHOP", "Жар-птица"]
    sources = [f"name[{name}], food[soup]" for name in names]
    for fields in ({"decoding": {"greedy": True}}, {"decoding": {"num_beams": 2}}, {"constraints": {"max_words": 9}}):
        texts = write(model, sources, **fields)
        assert all(text.startswith(f"{name} sold") for name, text in zip(names, texts, strict=True)), texts


def test_pointers_are_on_for_pairs_alone():
    assert [MaskedLmSpec(name="a", examples=each).pointers for each in (PAIRS, TEXTS)] == [True, False]
