"""The apostrophe that keeps a spreadsheet from running a CSV cell as a formula."""

import regex

# A spreadsheet may drop what is invisible before it looks for a formula, and may take a sign's full-width form for it.
# A text that already looks guarded gets one more apostrophe, so that it reads back as it was.
_FORMULA = regex.compile(r"'*+(?:[\t\r]|[\s\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}\u2800]*+[-=+@－＝＋＠])")
_NUMBER = regex.compile(r"[-+](?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")


def guard(text: str) -> str:
    """A text as a CSV cell. A number with a sign is no formula, and stays as it is."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguard(cell: str) -> str:
    """The text that a CSV cell stands for."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
