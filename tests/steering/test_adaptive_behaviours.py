"""Each thing that `adaptive` does, seen in what it adds to the logits while a given text is fed to it."""

import math
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import pytest
import torch
from torch.nn.functional import cosine_similarity

from pplm.decode.decoder import Decoder
from pplm.models.kv.probe import KVProbe
from pplm.steering import adaptive
from pplm.steering.bag import toward
from pplm.steering.head import guide as head_guide
from pplm.steering.head.guide import HeadGuide
from tests.support.models import WORDS, bag_term, head_term, make_sequence, random_head, tiny_backbone

SKY = WORDS[:5]


class Step(NamedTuple):
    bias: torch.Tensor
    divergence: float
    stepped: bool

    def __getitem__(self, text):
        """The bias on the first token of a text."""
        return round(self.bias[tiny_backbone().encode([text])[0][0]].item(), 4)


@torch.no_grad()
def steps(terms, text="", strength=1.0, stream="0", is_reply=False):
    """Before each of the text's tokens, and after the last."""
    backbone, seen = tiny_backbone(), []
    sequence = make_sequence(backbone, "The", terms, {"strength": strength}, stream, max_new_tokens=60)
    batch = Decoder(backbone, [replace(sequence, is_reply=is_reply)]).batch
    ((method, members),) = batch.processors.items()
    for at, token in enumerate([*backbone.encode([text])[0], 0]):
        batch.cache.expect(at + 2)
        method.prepare([at])
        log_q = backbone.logits(batch.hidden).log_softmax(-1)
        logits = method.process(batch.plain(members), log_q)
        divergence = (logits.softmax(-1) * (logits.log_softmax(-1) - log_q)).sum().item()
        seen.append(Step((logits - log_q)[0], divergence, bool(method.stepped)))
        batch.tokens.fill_(token)
        batch.step += 1
        batch.feed()
    return seen


def ascent(terms, text="1"):
    """The direction in which the last gradient step was to move the hidden state."""
    with patch.object(KVProbe, "gradient", autospec=True, side_effect=KVProbe.gradient) as gradient:
        steps(terms, text)
    return -gradient.call_args.args[1][0]


def bag(words, pull=1.0):
    return [bag_term(tiny_backbone(), words, pull)]


def head(pull=1.0, margin=0.0):
    """One whose margin stays near this, whatever the text."""
    definition = random_head(labels=("no", "yes"))
    definition.weight[:] *= 0.01
    definition.bias[:] = 0, margin
    return [head_term(tiny_backbone(), definition, pull=pull)]


@pytest.fixture(autouse=True)
def _meanings(monkeypatch):
    """Random embeddings mean nothing, so these say which words are like any bag's, and which tell for any label."""
    backbone = tiny_backbone()

    def scores(**by_word):
        return lambda _: sum(
            (backbone.vocabulary.tokens == backbone.encode([f" {w}"])[0][0]) * z for w, z in by_word.items()
        )

    monkeypatch.setattr(backbone.vocabulary, "likeness", scores(sea=9.0, tide=9.0, lake=9.0, tank=1.5))
    monkeypatch.setattr(backbone.vocabulary, "effect", scores(sea=9.0, tide=9.0, lake=9.0, war=-9.0, army=-2.5))
    monkeypatch.setattr(head_guide, "RESTING_SHARE", 0)


@pytest.fixture
def _bonuses_alone(monkeypatch):
    monkeypatch.setattr(adaptive, "STEPSIZE", 0)


@pytest.fixture
def _gradient_alone(monkeypatch):
    monkeypatch.setattr("pplm.steering.guides.base.Guide.add_bias", lambda *_: None)


@pytest.mark.usefixtures("_bonuses_alone")
class TestBonuses:
    def test_a_bags_bonus_fades_with_each_word_but_outlasts_the_goal(self):
        first, second, third, late = (
            step[" rocket"] for step in steps(bag(SKY), " moon123456 star123456 orbit123456")[::7]
        )
        assert first > second > third > late > 0

    def test_after_a_telling_word_the_bonus_drops_and_climbs_back(self):
        climb = [step[" star"] for step in steps(bag(SKY), " moon12345")[1:]]
        assert climb[0] == 0 and climb == sorted(set(climb))

    def test_a_word_is_helped_only_until_it_is_used(self):
        last = steps(bag(SKY), " moon sea123456")[-1]
        assert last[" moon"] == last[" sea"] == 0 < min(last[" star"], last[" tide"])

    def test_a_related_word_counts_towards_the_goal(self):
        assert steps(bag(SKY), " sea123456")[-1][" star"] < steps(bag(SKY), " war123456")[-1][" star"]

    def test_the_bags_own_words_grow_overdue_up_to_a_limit_until_one_is_used(self):
        waiting = [step[" moon"] for step in steps(bag(SKY), "1" * 50)]
        assert waiting[0] == waiting[5] < waiting[12] < waiting[20] < waiting[45] == waiting[50]
        assert steps(bag(SKY), "1" * 20 + " star123456")[-1][" moon"] < waiting[0]

    def test_each_text_rests_other_words_of_a_large_bag_and_none_of_a_small_one(self):
        def rested(words):
            firsts = (steps(bag(words), stream=str(stream))[0] for stream in range(4))
            return {frozenset(word for word in words if first[f" {word}"] < 0) for first in firsts}

        assert len(rested(WORDS)) == 4 and all(len(each) < 5 for each in rested(WORDS))
        assert rested(SKY) == {frozenset()}

    def test_each_text_rests_other_words_of_a_head(self, monkeypatch):
        monkeypatch.setattr(head_guide, "RESTING_SHARE", 0.5)
        firsts = [steps(head(), stream=str(stream))[0] for stream in range(16)]
        for word in (" sea", " tide", " lake"):
            assert 3 <= sum(first[word] > 0 for first in firsts) <= 13
        assert len({(first[" sea"] > 0, first[" tide"] > 0) for first in firsts}) == 4
        assert all(first[" war"] < 0 for first in firsts)

    @pytest.mark.parametrize("is_short", [True, False])
    def test_resting_words_come_back_to_a_text_that_stays_short(self, monkeypatch, is_short):
        monkeypatch.setattr(head_guide, "RESTING_SHARE", 1)
        monkeypatch.setattr(HeadGuide, "is_short", lambda *_: torch.tensor([is_short]))
        bonuses = [step[" sea"] for step in steps(head(), "1" * 22)]
        assert not any(bonuses[:9]) and (0 < bonuses[12] < bonuses[20] if is_short else not any(bonuses))

    def test_a_replys_bonus_sets_in_after_its_opening(self):
        bonuses = [step[" sea"] for step in steps(head(), "1234567", is_reply=True)]
        assert 0 == bonuses[0] < bonuses[3] < bonuses[6] == bonuses[7]

    def test_a_token_that_opens_two_phrases_is_helped_once(self):
        first = steps(bag(["coral reef", "coral lake", "moon"]))[0]
        assert first[" coral"] == first[" moon"]

    def test_a_begun_phrase_is_pressed_harder_than_any_opening(self):
        before, begun = steps(bag(["coral reef"]), " coral")
        assert begun[" reef"] > before[" coral"] > before[" reef"] == 0

    def test_a_fragment_is_helped_less_than_a_word_and_its_word_may_not_run_on(self):
        first, *_, finished = steps(bag(["war1", "moon"]), " war1")
        assert 0 < first[" war"] < first[" moon"]
        assert finished["x"] < 0 == first["x"] == finished["s"]

    def test_a_bonus_grows_with_the_root_of_the_strength(self):
        weak, strong = (steps(bag(SKY), strength=strength)[0][" moon"] for strength in (0.5, 2))
        assert strong == pytest.approx(2 * weak, abs=1e-3)

    def test_away_holds_back_the_bags_words_and_a_wider_circle_of_others_to_the_end(self):
        for step in steps(bag([*SKY, "coral reef"], -1.0), " moon" + "1" * 20)[::7]:
            assert max(step[" moon"], step[" sea"], step[" tank"]) < 0 == step[" war"] == step[" coral"]
        assert steps(bag(["coral reef"], -1.0), " coral")[1][" reef"] < 0
        assert steps(bag(SKY))[0][" tank"] == 0

    def test_a_heads_words_are_helped_most_until_some_are_used_and_least_once_it_is_sure(self):
        text = " sea tide123456"
        unsure, sure = steps(head(), text), steps(head(margin=1.9), text, strength=0.5)
        assert unsure[0][" lake"] > unsure[-1][" lake"] > sure[-1][" lake"] / math.sqrt(0.5) + 0.01 > 0.02
        assert unsure[-1][" sea"] == 0

    def test_words_of_the_other_side_are_held_back_and_away_helps_none(self):
        helped, away = steps(head())[0], steps(head(-1.0))[0]
        assert helped[" war"] < 0 and away[" sea"] < 0 == away[" war"]

    def test_a_label_that_ordinary_text_has_asks_for_no_words(self):
        first = steps(head(margin=5.0))[0]
        assert first[" war"] < 0 == first[" sea"]

    def test_a_text_that_is_fine_loses_only_the_plainest_words_until_an_alarm_and_after_the_goal(self, monkeypatch):
        margins = iter([3.0, 1.0, 0.0, 3.0, 6.0, 3.0, 3.0])
        monkeypatch.setattr(head_guide.RowHeads, "margin", lambda *_: torch.tensor([next(margins)]))
        seen = steps(head(margin=5.0), "12345")
        assert [step[" army"] < 0 for step in seen] == [False, False, True, True, False, False]
        assert all(step[" war"] < 0 for step in seen)


@pytest.mark.usefixtures("_gradient_alone")
class TestGradient:
    @pytest.mark.parametrize("pull", [1.0, -1.0])
    def test_it_moves_a_bags_words_the_way_of_the_pull(self, pull):
        assert pull * sum(step[f" {word}"] for step in steps(bag(WORDS[:8], pull), "1" * 12) for word in WORDS[:8]) > 1

    @pytest.mark.parametrize("strength", [0.05, 0.1])
    def test_it_fills_its_budget_but_no_more_and_then_takes_no_step(self, strength):
        seen, budget = steps(bag(WORDS), "1" * 20, strength), toward.BUDGET * strength
        assert 0.5 * budget < max(step.divergence for step in seen) <= budget
        assert seen[0].stepped and not all(step.stepped for step in seen)

    def test_it_rests_just_after_a_telling_word(self):
        *_, before, after = steps(bag(SKY), "1234 moon")
        assert before.divergence > 1e-3 > after.divergence and not after.stepped

    def test_related_words_alone_do_not_meet_the_goal(self):
        assert any(step.stepped for step in steps(bag(SKY), " sea tide lake123456")[4:])
        assert not any(step.stepped for step in steps(bag(SKY), " sea tide moon123456")[3:])

    def test_a_head_that_is_sure_still_wants_its_words_and_then_lets_go(self):
        seen = steps(head(margin=1.9), "12 sea123456", strength=0.5)
        assert seen[0].stepped and not any(step.stepped for step in seen[3:])
        assert any(step.stepped for step in steps(head(), "12 sea123456", strength=0.5)[4:])

    def test_a_text_that_ordinary_text_would_pass_for_takes_no_step(self):
        assert not any(step.stepped or step.divergence > 1e-6 for step in steps(head(margin=3.0), "123456"))

    def test_it_raises_no_resting_word_above_the_others(self, monkeypatch):
        def gain():
            return max(step[" sea"] - step["7"] for step in steps(head(), "123456"))

        helped = gain()
        monkeypatch.setattr(head_guide, "RESTING_SHARE", 1)
        assert gain() < 0.8 * helped

    def test_a_heads_step_raises_its_telling_words(self):
        sea, tide, lake, war = tiny_backbone().output_vectors(
            torch.tensor(tiny_backbone().encode([" sea tide lake war"])[0])
        )
        assert cosine_similarity(ascent(head()), (sea + tide + lake) / 3 - war, dim=0) > 0.6

    @pytest.mark.parametrize("pull", [1.0, -1.0])
    def test_a_head_with_no_telling_words_steers_by_its_own_gradient(self, monkeypatch, pull):
        vocabulary, terms = tiny_backbone().vocabulary, head(pull)
        monkeypatch.setattr(vocabulary, "effect", lambda _: torch.zeros(len(vocabulary.tokens)))
        assert pull * cosine_similarity(ascent(terms), terms[0].model.direction, dim=0) > 0.99

    def test_an_attribute_that_has_met_its_goal_leaves_the_step_to_the_others(self):
        both, alone = bag(["moon"]) + bag(["war", "army"]), ascent(bag(["war", "army"]))
        assert cosine_similarity(ascent(both), alone, dim=0) < 0.99
        assert cosine_similarity(ascent(both, " moon12"), alone, dim=0) > 0.999

    def test_a_sequence_that_has_met_its_goals_is_never_taken_up_again(self, monkeypatch):
        shorts = iter([True, True, False, *[True] * 9])
        monkeypatch.setattr(HeadGuide, "is_short", lambda *_: torch.tensor([next(shorts)]))
        monkeypatch.setattr("pplm.steering.adaptive.is_worth_dropping", lambda *_: False)
        seen = steps(head(), "123456")
        assert seen[1].divergence > 1e-4 > max(step.divergence for step in seen[2:])
