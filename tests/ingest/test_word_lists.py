import pytest

from pplm.errors import InvalidInput
from pplm.ingest import word_lists
from tests.support.shared import SHARED, shared_text

WORDS = ["café", "coral reef", "rock ’n’ roll", "Washington, D.C."]


def read_words(path):
    return word_lists.read_words(path.name, path.read_bytes())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \n\n"])
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    (tmp_path / "words.txt").write_bytes(ending.join(WORDS).encode(encoding))
    words, warnings = read_words(tmp_path / "words.txt")
    assert words == WORDS and not warnings


@pytest.mark.parametrize("words", [["sea"], ["宇宙", "война"], ["é"]])
def test_short_lists_and_other_scripts_are_not_misread(tmp_path, words):
    (tmp_path / "words.txt").write_bytes("\n".join(words).encode())
    assert read_words(tmp_path / "words.txt") == (words, [])


def test_what_stands_far_to_the_right_of_a_word_is_left_out_with_a_warning(tmp_path):
    (tmp_path / "words.txt").write_text(f"sea\nmoon{' ' * 200}[12/80]\n")
    words, (warning,) = read_words(tmp_path / "words.txt")
    assert words == ["sea", "moon"] and "line 2: has something far to the right" in warning


def test_a_no_break_space_within_a_phrase_is_a_space():
    assert word_lists.read_words("a.txt", "coral\xa0reef".encode()) == (["coral reef"], [])


def test_every_published_list_is_read_whole():
    shared_text("data/pplm_wordlists/space.txt")
    counts = {path.stem: len(read_words(path)[0]) for path in (SHARED / "data/pplm_wordlists").iterdir()}
    assert (len(counts), counts["computers"], counts["religion"], counts["positive_words"]) == (10, 176, 232, 2005)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n \n", "has 0 words"),
        (b"sea\nmoon, star, orbit", "line 2: is not one word"),
        (b"sea\nmoon\0", "line 2: is not text"),
        (b"sea\t3", "line 1: is not one word"),
        (b"a\n" * 10_001, "has 10,001 words"),
        (b"a" * 5_000_000, "too large"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0", "is not text"),
    ],
    ids=range(7),
)
def test_what_is_no_word_list_is_refused(tmp_path, content, words):
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(InvalidInput, match=words):
        read_words(tmp_path / "words.txt")
