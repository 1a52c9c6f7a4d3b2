import pytest
import torch

from pplm.attributes.progress import BagProgress
from pplm.catalog.builtin import builtin_attributes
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
        ("", 0),
    ],
)
def test_a_score_counts_different_whole_words(text, hits):
    bag = bag_term(tiny_backbone(), ["war", "coral reef", "C++", "宇宙", "война"]).model
    assert bag.score(text) == 1 - 0.5**hits


def test_a_phrase_is_followed_token_by_token_and_leaves_the_bag_once_used():
    backbone = tiny_backbone()
    coral, reef, moon, sea = (tokens[0] for tokens in backbone.encode([" coral", " reef", " moon", " sea"]))
    progress, row = BagProgress(bag_term(backbone, ["coral reef", "moon"]).model, 1), torch.tensor([0])

    def after(token):
        progress.advance(row, torch.tensor([token]))
        return progress.wanted(row)[0].tolist(), progress.completing(row)[0].tolist(), progress.words_used(row).item()

    assert after(coral) == ([reef, moon], [reef, moon], 0)
    assert after(sea) == ([coral, moon], [-1, moon], 0)
    assert after(coral) == after(coral) == ([reef, moon], [reef, moon], 0)
    assert after(reef) == ([-1, moon], [-1, moon], 1)
    assert after(moon) == after(moon) == ([-1, -1], [-1, moon], 2)


def test_the_twelve_topics_share_no_word_and_lose_none_under_original():
    topics = builtin_attributes()
    words = [word for topic in topics.values() for word in topic.words]
    assert list(topics) == TOPICS.split()
    assert len({word.casefold() for word in words}) == len(words)
    assert bag_term(pretrained.get("distilbert/distilgpt2"), words).model.longer_words() == []
