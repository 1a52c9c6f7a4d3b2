"""Each token's text and log-probability, from a pass after the text is made."""

from pplm.decode.logprobs import token_logprobs
from pplm.spec.generation.decoding import Decoding
from pplm.steering.sequence import Sequence
from tests.support.models import tiny_backbone


def test_a_character_of_several_tokens_is_spelled_by_its_last_even_after_another_such():
    backbone = tiny_backbone()
    found = token_logprobs(
        backbone, Sequence(backbone.context("a🙂"), Decoding(), ""), backbone.encode(["é moon"])[0], 2
    )
    assert [each.token for each in found] == ["", "é", " moon"]
    assert all(each.top[0].logprob >= max(each.logprob, each.top[1].logprob) for each in found)
