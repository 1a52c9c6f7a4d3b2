"""The pretrained recognizer. The people here are made up."""

import pytest

from pplm.errors import PplmError
from pplm.privacy import recognizer

DETAILS = {
    "hi its nadia brzezinski, my box never came": [("nadia brzezinski", "name")],
    "请帮我联系张三丰，他的卡丢了": [("张三丰", "name")],
    "I want to choose a new PIN. <|endoftext|> I asked yesterday.": [],
    f"{'The kettle leaks from its base. ' * 70}Regards,\nOsric Thackeray": [("Osric Thackeray", "name")],
    "Please deliver to 12 rue des Lilas, 69003 Lyon next time": [("12 rue des Lilas, 69003 Lyon", "address")],
}


@pytest.mark.slow
def test_names_and_addresses_are_found_by_their_context():
    found = recognizer.recognize(list(DETAILS), lambda: None)
    spans = {text: [(text[a:b], kind) for a, b, kind in own] for text, own in zip(DETAILS, found, strict=True)}
    assert spans == DETAILS


def test_without_its_model_nothing_goes_on_unmasked(monkeypatch, tmp_path):
    monkeypatch.setattr(recognizer, "MODEL", str(tmp_path))
    with pytest.raises(PplmError, match="set mask to false") as raised:
        recognizer.recognize(["Ada"], lambda: None)
    assert raised.value.code == "model_unavailable"
