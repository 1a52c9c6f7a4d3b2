"""What reaches a writer of the user's examples, and what may come back. The people here are made up."""

import json
import re
from functools import partial

import pytest

from pplm.privacy import recognizer
from pplm.privacy.details import Detail
from tests.support.synthesis import PlainWriter, begun, samples_of

EXAMPLES = [
    {"text": "Ada Quillfeather saw the moon, call 0161 496 0754", "label": "sky"},
    {"text": "tide for quillfeather at ada.q@mail.example", "label": "sea"},
]
DETAILS = re.compile(r"(?i)\bada\b|quillfeather|496 0754|mail\.example")
SKY = "moon star orbit planet rocket moon orbit"


class Prying(PlainWriter):
    """It offers every word that it is shown as a keyword, and some of its own."""

    def prepare(self, examples, batch_size, raise_if_cancelled):
        self.prepared = examples

    def study(self, notes, examples, counted):
        self.studied = examples, counted
        found = {label: re.findall("[A-Za-z]{4,}", " ".join(texts)) for label, texts in examples.items()}
        return {label: dict.fromkeys([*words, "Quillfeather", "Reuters"], 1.0) for label, words in found.items()}

    def is_common_word(self, word):
        return word == "Monday"

    def all_it_saw(self):
        return repr((self.task, self.prepared, self.studied, self.requests))


@pytest.fixture(autouse=True)
def recognized(monkeypatch):
    """The calls of a recognizer that knows one name, and only in full."""
    calls = []

    def recognize(texts, _):
        calls.append(texts)
        return [[Detail(*each.span(), "name") for each in re.finditer("Ada Quillfeather", text)] for text in texts]

    monkeypatch.setattr(recognizer, "recognize", recognize)
    return calls


def test_no_detail_or_test_row_reaches_the_writer_and_each_chunk_shows_other_surrogates(recognized):
    job, writer = begun(Prying, examples=EXAMPLES, test=[{"text": "a whale", "label": "sea"}], per_label=8)
    samples_of(job)
    assert not DETAILS.search(seen := writer.all_it_saw()) and "whale" not in seen and "slugs" not in seen
    assert len(set(re.findall(r"(\w+ \w+) saw the moon, call 0\d{3} \d{3} \d{4}", seen))) > 1
    assert (job.tally().masked, len(recognized)) == (4, 1)
    shown = [each for request in writer.requests for each in request.demonstrations]
    assert all(prompt.keywords and all(word in text for word in prompt.keywords) for prompt, text in shown)


@pytest.mark.parametrize("mask", [True, False])
def test_a_draft_with_a_detail_or_a_copied_run_is_dropped_unless_the_texts_are_public(mask):
    drafts = "moon star orbit QUILLFEATHER", "star planet rocket 01614960754", "orbit moon star 55501234", f"star {SKY}"
    test = [{"text": f"{SKY} for account 55501234, said the man on the phone", "label": "sky"}]
    job, writer = begun(partial(Prying, scripted=drafts), examples=EXAMPLES, test=test, mask=mask)
    assert any(each.completion in drafts for each in samples_of(job)) != mask
    assert job.tally().removed["sky"] == ({"personal_detail": 3, "copied_words": 1} if mask else {})
    assert job.tally().masked == 4 * mask and bool(DETAILS.search(writer.all_it_saw())) != mask


@pytest.mark.parametrize("has_details", [True, False])
def test_a_job_is_taken_up_from_its_records_with_the_same_masks(recognized, has_details):
    (first, writer), (second, other) = (begun(Prying, examples=EXAMPLES) for _ in range(2))
    expected = samples_of(first)
    second.advance(), second.advance()
    stored = json.loads(second.step.records[1])
    second.step.records[1] = json.dumps({k: v for k, v in stored.items() if has_details or k != "details"}).encode()
    second.restart()
    assert samples_of(second) == expected and other.all_it_saw() == writer.all_it_saw()
    assert second.tally().masked == 4 and (len(recognized) == 2) == has_details
