"""Made-up details to stand in place of real ones, so that a text still reads naturally."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import regex
from faker import Faker

from pplm.privacy.details import TITLES, Detail, Kind, redacted
from pplm.privacy.scripts import LATIN_LOCALE, locale_of
from pplm.text.words import UNSPACED

_TRIES = 20
_NAME_PART = regex.compile(r"(?:@|\w)[\w-]+")


class Surrogates:
    def __init__(self, is_taken: Callable[[str], bool]) -> None:
        """is_taken: whether something made up happens to hold a real detail."""
        self._is_taken, self._fakers = is_taken, dict[str, Faker]()

    def masked(self, text: str, details: Sequence[Detail], seed: str) -> str:
        """The text with other details. One that comes twice gets the same surrogate."""
        if not details:
            return text
        locale = locale_of(redacted(text, details))
        if locale not in self._fakers:
            self._fakers[locale] = Faker(locale)
        (fake := self._fakers[locale]).seed_instance(seed)
        chosen, parts, done = dict[str, str](), [], 0
        for start, end, kind in details:
            real = text[start:end]
            if kind == "name" and not regex.search(f"[{UNSPACED}]", real):
                made_up = self._name(real, fake, chosen)
            else:
                made_up = self._chosen(real, partial(_made_up, real, kind, fake, locale), chosen)
            parts += [text[done:start], made_up]
            done = end
        return "".join([*parts, text[done:]])

    def _name(self, real: str, fake: Faker, chosen: dict[str, str]) -> str:
        """Word by word, so that a surname that stands alone later still matches."""

        def part(word: regex.Match[str]) -> str:
            if word[0].casefold() in TITLES:
                return word[0]
            if word[0].startswith("@"):
                return "@" + self._chosen(word[0], fake.user_name, chosen)
            return self._chosen(word[0], fake.last_name if word.start() else fake.first_name, chosen)

        return _NAME_PART.sub(part, real)

    def _chosen(self, real: str, make: Callable[[], str], chosen: dict[str, str]) -> str:
        if (key := real.casefold()) not in chosen:
            tries: Iterable[str] = (make() for _ in range(_TRIES))
            chosen[key] = next((each for each in tries if each.casefold() != key and not self._is_taken(each)), "")
        return chosen[key].lower() if real.islower() else chosen[key].upper() if real.isupper() else chosen[key]


def _made_up(real: str, kind: Kind, fake: Faker, locale: str) -> str:
    match kind:
        case "name":
            return f"{fake.first_name()} {fake.last_name()}" if locale == LATIN_LOCALE else fake.name()
        case "address":
            return fake.street_address() + (f", {fake.city()}" if regex.search("[,\n]", real) else "")
        case "email":
            return fake.safe_email()
        case "url":
            return f"https://example.com/{fake.uri_path()}"
        case "date":
            return f"{fake.random_int(1, 28)} {fake.month_name()} {fake.random_int(1950, 2020)}"
        case "secret":
            return fake.password(special_chars=False)
    # A number keeps its shape, with any leading zero or country code, and the words around it.
    shape = regex.sub(r"^(\(?0(?=\d{2})|\+\d{1,2}(?=\D))(*SKIP)(*FAIL)|\d", "\0", real.replace("\0", ""))
    return regex.sub("\0", lambda _: str(fake.random_digit()), shape if "\0" in shape else "\0" * 8)
