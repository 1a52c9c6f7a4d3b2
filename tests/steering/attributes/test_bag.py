import pytest
import torch

from pplm.catalog.builtin import builtin_topics
from pplm.steering.bag.progress import BagProgress
from tests.support.models import bag_term, pretrained, tiny_backbone

TOPICS = "business computers fantasy food health legal military politics religion science space sports"


@pytest.mark.parametrize(
    ("text", "hits"),
    [
        ("a warm award", 0),
        ("War, wars and WAR", 1),
        ("the coral\nreefs at war", 2),
        ("coral and reef", 0),
        ("I write C++.", 1),
        ("他们在宇宙里", 1),
        ("Война!", 1),
        ("काम", 0),
        ("", 0),
    ],
)
def test_a_score_counts_different_whole_words(text, hits):
    bag = bag_term(tiny_backbone(), ["war", "coral reef", "C++", "宇宙", "война", "म"]).model
    assert bag.score_text(text) == 1 - 0.5**hits


def follow_tokens(*words):
    """After these words: what the bag wants next, what would complete a word, and how many words are used."""
    backbone = tiny_backbone()
    progress = BagProgress([bag_term(backbone, ["coral reef", "moon"]).model])
    for word in words:
        progress.advance(torch.tensor(backbone.encode([f" {word}"])[0]))
    tokens = (progress.wanted()[0].tolist(), progress.completing()[0].tolist())
    return *(backbone.decode([token for token in each if token >= 0]) for each in tokens), progress.words_used()


def test_a_phrase_is_followed_token_by_token_and_leaves_the_bag_once_used():
    assert follow_tokens() == (" coral moon", " moon", 0)
    assert follow_tokens("coral") == (" reef moon", " reef moon", 0)
    assert follow_tokens("coral", "reef") == (" moon", " moon", 1)
    assert follow_tokens("moon", "moon") == (" coral", " moon", 1)


def test_a_phrase_left_unfinished_is_not_pressed_again_but_still_counts():
    assert follow_tokens("coral", "sea") == (" moon", " moon", 0)
    assert follow_tokens("coral", "coral", "reef") == (" moon", " moon", 1)


@pytest.mark.slow
def test_the_twelve_topics_share_no_word_and_lose_none_under_original():
    topics = builtin_topics()
    words = [word for topic in topics.values() for word in topic.words]
    assert list(topics) == TOPICS.split()
    assert len({word.casefold() for word in words}) == len(words)
    assert bag_term(pretrained.get("distilbert/distilgpt2"), words).model.longer_words == []
