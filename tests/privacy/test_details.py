"""Finding details without a model, replacing them, and knowing them again. The people here are made up."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplm.privacy.details import Detail, by_pattern, merged
from pplm.privacy.leaks import KnownDetails, KnownRuns
from pplm.privacy.scripts import by_script
from pplm.privacy.surrogates import Surrogates


def found(text):
    return [text[start:end] for start, end, _ in merged(text, [*by_pattern(text), *by_script(text)])]


def masked(text, *details, seed="0", is_taken=lambda _: False):
    spans = [Detail(at := text.index(each), at + len(each), kind) for each, kind in details]
    return Surrogates(is_taken).masked(text, spans, seed)


def known(*details, public=""):
    return KnownDetails(details, "a high bill", public, lambda word: word.lower() in ("bill", "david"))


@pytest.mark.parametrize(
    ("text", "details"),
    [
        ("Write to o'neil.r+shop@mail.example.", ["o'neil.r+shop@mail.example"]),
        ("Sort code 20-41-77, account 31926819.", ["20-41-77", "31926819"]),
        ("Ring 0161 496 0754 about the card ending in 8812", ["0161 496 0754", "8812"]),
        ("رقمي ٠٥٠١٢٣٤٥٦٧", ["٠٥٠١٢٣٤٥٦٧"]),
        ("Go to Flat 2, 9 Old Mill Lane, Ely CB7 4AA now", ["Flat 2, 9 Old Mill Lane, Ely CB7 4AA"]),
        ("Ich wohne am Lindenweg 4b.", ["Lindenweg 4b"]),
        ("The parcel for பவளம் இசைக்கோ is late, says 聂涛.", ["பவளம் இசைக்கோ", "聂涛"]),
        ("Курьер Алексей Жмыхов нагрубил мне.", ["Алексей Жмыхов"]),
        ("Передайте Вере Ковалёвой, что я жду.", ["Вере Ковалёвой"]),
        ("김영희 고객의 카드가 안 왔어요.", ["김영희"]),
        ("I paid $1234567, 2 000 000 and 123456.78 on 2024-03-05, 5/3/2024 and in 2019-2021 for an α-helix.", []),
        ("Моя посылка не пришла.", []),
    ],
)
def test_details_that_have_a_shape_or_another_script_are_found_and_ordinary_figures_are_not(text, details):
    assert found(text) == details


def test_a_surrogate_keeps_the_title_case_and_shape_and_stays_the_same_within_a_text():
    text = "Dr Ada Quillfeather rang from +44 20 7946 0011. QUILLFEATHER again, as @ada_q."
    details = (
        ("Dr Ada Quillfeather", "name"),
        ("+44 20 7946 0011", "number"),
        ("QUILLFEATHER", "name"),
        ("@ada_q", "name"),
    )
    title, first, last, _, _, *number, again, _, _, handle = masked(text, *details).split()
    assert (title, again) == ("Dr", last.upper()) and first.istitle() and {first, last}.isdisjoint(text.split())
    assert number[0] == "+44" and list(map(len, number)) == [3, 2, 4, 5] and "7946" not in number
    assert handle.startswith("@") and "ada_q" not in handle
    assert masked(text, *details) == masked(text, *details) != masked(text, *details, seed="1")


def test_a_surrogate_is_in_the_script_of_its_text_and_is_no_real_detail():
    assert masked("Please call 聂涛 today", ("聂涛", "name")).isascii()
    assert not any(map(str.isascii, masked("Это Ольга.", ("Ольга", "name"))[4:-1]))
    usual = masked("Hi Ada", ("Ada", "name"))
    assert masked("Hi Ada", ("Ada", "name"), is_taken=lambda name: name in usual) not in (usual, "Hi ")


@pytest.mark.parametrize(
    ("text", "is_leak"),
    [
        ("ask for quillfeather's parcel", True),
        ("call 020-7946-0011", True),
        ("call ０２０７９４６００１１", True),
        ("the card with 8812 on it", True),
        ("somewhere on old mill lane", True),
        ("I am ada.q77 there", True),
        ("请找欧阳明慧退款", True),
        ("I told Bill so", True),
        ("David is here", True),
        ("write to david42@post.example", True),
        ("write to j.david@post.example", True),
        ("Bill me later, since the bill is high", False),
        ("Mrs Smith paid 18812 for a mill in Ely, at mail.example", False),
        ("I love my Zentrix", False),
    ],
)
def test_a_detail_is_known_again_by_its_parts_and_in_other_spellings(text, is_leak):
    details = known(
        *(
            ("Mrs Ada Quillfeather", "name"),
            ("Bill", "name"),
            ("David", "name"),
            ("欧阳明慧", "name"),
            ("Zentrix", "name"),
        ),
        *(("+44 20 7946 0011", "number"), ("8812", "number")),
        *(("9 Old Mill Lane, Ely", "address"), ("ada.q77@mail.example", "email")),
        public="a review of the Zentrix",
    )
    assert details.are_in(text) == is_leak


def test_only_a_long_run_that_one_text_has_is_a_copy():
    own, usual = "my husband left me and took the car", "I would like to know how to change"
    texts = [
        f"Sadly {own}.",
        f"sadly, {own}",
        f"{usual} my PIN",
        f"{usual} my name",
        "Cancel it",
        "我的丈夫上个月离开了我还带走了车子",
    ]
    runs = KnownRuns([*texts, "a note that says the heating is broken again"], ["note that says the heating is broken"])
    assert runs.are_in("Help: My husband left me, and took THE dog")
    assert runs.are_in("cancel it!") and runs.are_in("唉，我的丈夫上个月离开了我还带走了狗")
    assert not runs.are_in("My husband left me and took my dog") and not runs.are_in("我的丈夫上个月很忙")
    assert not runs.are_in(f"{usual} my address") and not runs.are_in("One note that says the heating is broken")
    text = "Tom Reed here and my card is gone"
    assert runs.are_in(text, [f"{text} again"]) and not runs.are_in(text)


NUMBERS = st.from_regex(r"[1-9]{3}[ -]?[1-9]{3}[ -]?[1-9]{3,8}", fullmatch=True)
MAILS = st.from_regex(r"[a-z]{3,8}[._][a-z0-9]{1,5}@[a-z]{3,8}\.example", fullmatch=True)


@given(st.lists(st.tuples(st.text(max_size=20), NUMBERS | MAILS), min_size=1, max_size=4), st.text(max_size=3))
def test_no_number_or_mail_address_outlives_masking_whatever_stands_around_it(parts, seed):
    text = "".join(f"{around} and {detail} or " for around, detail in parts)
    details = merged(text, [*by_pattern(text), *by_script(text)])
    real = known(*((text[start:end], kind) for start, end, kind in details))
    safe = Surrogates(real.are_in).masked(text, details, seed)
    assert all(real.are_in(detail) and detail not in safe for _, detail in parts)
