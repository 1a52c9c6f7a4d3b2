"""What reaches the model of the user's examples, and what may come back. The people here are made up."""

import json
import re

import pytest

import pplm
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer
from pplm.jobs.synthesize.writer import Writer
from pplm.privacy import recognizer
from pplm.privacy.details import Detail
from tests.support.chat_model import chat_backbone
from tests.support.synthesis import CHAT_TASK, tiny_chat_model

EXAMPLES = [
    {"text": "Ada Quillfeather saw the moon, call 0161 496 0754", "label": "sky"},
    {"text": "tide for quillfeather at ada.q@mail.example", "label": "sea"},
]
DETAILS = re.compile(r"(?i)\bada\b|quillfeather|496 0754|mail\.example")
SKY = "moon star orbit planet rocket moon orbit"
TASK = CHAT_TASK | {"examples": EXAMPLES, "vary": {}}


@pytest.fixture(autouse=True)
def recognized(monkeypatch):
    """The calls of a recognizer that knows one name, and only in full."""
    calls = []

    def recognize(texts, _):
        calls.append(texts)
        return [[Detail(*each.span(), "name") for each in re.finditer("Ada Quillfeather", text)] for text in texts]

    with tiny_chat_model(), monkeypatch.context() as patch:
        patch.setattr(recognizer, "recognize", recognize)
        yield calls


@pytest.fixture
def chats(monkeypatch):
    seen, context = [], Writer.context

    def recorded(self, shown, request):
        seen.append("\n".join([*(f"{asked}\n{text}" for asked, text in shown), str(request)]))
        return context(self, shown, request)

    monkeypatch.setattr(Writer, "context", recorded)
    return seen


def drafting(monkeypatch, *texts):
    """The model writes these first for the sky."""
    texts, write = iter(texts), Writer.write

    def rigged(*arguments):
        written, warnings = write(*arguments)
        for each, text in zip((each for each in written if each.label == "sky"), texts, strict=False):
            each.text, each.fault = text, None
        return written, warnings

    monkeypatch.setattr(Writer, "write", rigged)


def test_no_detail_reaches_a_prompt_and_each_chunk_shows_other_surrogates(chats, recognized):
    dataset = pplm.synthesize(TASK, device="cpu")
    assert not DETAILS.search("".join(chats)) and len(recognized) == 1
    assert len(set(re.findall(r"\n(\w+ \w+) saw the moon, call 0\d{3} \d{3} \d{4}", "".join(chats)))) > 1
    assert dataset.report["privacy"]["masked"] == 4


@pytest.mark.parametrize("mask", [True, False])
def test_a_draft_with_a_detail_or_a_copied_run_is_dropped_unless_the_texts_are_public(monkeypatch, chats, mask):
    drafts = "moon star orbit QUILLFEATHER", "star planet rocket 01614960754", "orbit moon star 55501234", f"star {SKY}"
    drafting(monkeypatch, *drafts)
    test = [{"text": f"{SKY} for account 55501234, said the man on the phone", "label": "sky"}]
    test.append({"text": "a whale", "label": "sea"})
    dataset = pplm.synthesize(TASK | {"test": test, "mask": mask}, device="cpu")
    removed = dataset.report["removed"]
    assert (removed.get("personal_detail"), removed.get("copied_words")) == ((3, 1) if mask else (None, None))
    assert dataset.report["privacy"] == {"masked": 4 * mask, "dropped": 4 * mask}
    assert any(row.text in drafts for row in dataset) != mask and bool(DETAILS.search("".join(chats))) != mask


def test_a_rare_proper_noun_of_one_example_is_no_keyword_even_if_it_was_not_recognized():
    examples = [{"text": f"Zorblatt {word}", "label": "sky"} for word in ("Thackeray", "comet")]
    maker = Synthesizer(chat_backbone(), SynthesizeSpec.model_validate(TASK | {"examples": examples}))
    maker.replay(maker.draw(8, lambda: None).record)
    allowed = filter(maker._planned[0].examples.may_be_keyword, ("Zorblatt", "Thackeray", "comet"))
    assert list(allowed) == ["Zorblatt", "comet"] and "Thackeray" not in maker._planned[0].keywords[0]


@pytest.mark.parametrize("has_details", [True, False])
def test_a_job_is_taken_up_from_its_records_with_the_same_masks(recognized, has_details):
    first, second = (Synthesizer(chat_backbone(), SynthesizeSpec.model_validate(TASK)) for _ in range(2))
    first.replay(record := first.draw(8, lambda: None).record)
    stored = {name: value for name, value in json.loads(record).items() if has_details or name != "details"}
    second.replay(json.dumps(stored).encode())
    assert second.draw(8, lambda: None) == first.draw(8, lambda: None) and second.masked == 4
    assert len(recognized) == (1 if has_details else 2)
