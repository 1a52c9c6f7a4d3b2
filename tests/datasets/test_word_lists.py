import pytest

from pplm.datasets.word_lists import read_words
from pplm.errors import InvalidInput

WORDS = ["café", "coral reef", "rock ’n’ roll", "Washington, D.C."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \n\n"])
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    (tmp_path / "words.txt").write_bytes(ending.join(WORDS).encode(encoding))
    assert read_words(tmp_path / "words.txt") == WORDS


@pytest.mark.parametrize("words", [["sea"], ["宇宙", "война"], ["é"]])
def test_short_lists_and_other_scripts_are_not_misread(tmp_path, words):
    (tmp_path / "words.txt").write_bytes("\n".join(words).encode())
    assert read_words(tmp_path / "words.txt") == words


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n \n", "has 0 words"),
        (b"sea\nmoon, star, orbit", "line 2: is not one word"),
        (b"sea\t3", "line 1: is not one word"),
        (b"a\n" * 10_001, "has 10,001 words"),
        (b"a" * 5_000_000, "too large"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0", "is not text"),
    ],
    ids=range(6),
)
def test_what_is_no_word_list_is_refused(tmp_path, content, words):
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(InvalidInput, match=words):
        read_words(tmp_path / "words.txt")
