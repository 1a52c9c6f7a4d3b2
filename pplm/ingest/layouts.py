"""Where the files of other tools keep their prompts. Each layout is known by the shape of its first row."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from pplm.ingest.chats import as_chat, content_text, is_chat
from pplm.ingest.formats.headers import LIKE_TEXT, TEXT, plain_name
from pplm.ingest.paths import at_path, structured

Row = dict[str, Any]
_CHATS = ("conversations", "conversation", "conversation_input", "chat", "dialog", "dialogue", "input")
_SYSTEM = ("system", "system_prompt")


@dataclass(frozen=True)
class Layout:
    place: str  # the column or path that is reported as the prompts'
    prompt: Callable[[Row], Any]  # a row's text, or its list of messages
    used: Collection[str]  # the columns that do not become metadata
    note: str = ""  # what the user is told, if part of a row is not used
    ids: Collection[str] = ("question_id", "uid", "prompt_id", "conversation_id")
    keeps_reply: bool = False  # a last message of the assistant's is to be continued


def layout_of(first: Row, columns: Collection[str]) -> Layout | None:
    """The layout of a file that begins with this row, or None for a plain table."""
    finders = [_requests, _prompt_column]
    is_plain = any(plain_name(column) in (*TEXT, "messages") for column in columns) or any(
        plain_name(column) in LIKE_TEXT and isinstance(cell, str) for column, cell in first.items()
    )
    finders += [] if is_plain else [_chats, _preferences, _turns, _instructions]
    return next(filter(None, (find(first) for find in finders)), None)


def _requests(first: Row) -> Layout | None:
    """A batch of requests to OpenAI's API, or to Anthropic's."""
    if not (column := next((key for key in ("body", "params") if isinstance(first.get(key), dict)), None)):
        return None
    if not (key := next((key for key in ("messages", "prompt", "input") if key in first[column]), None)):
        return None
    return Layout(
        f"{column}.{key}",
        lambda row: _request(row.get(column)),
        (column, "method", "url"),
        f"each request's prompt was read from \"{column}.{key}\". Its model and settings are the job's, not its own.",
        ids=("custom_id",),
        keeps_reply=True,
    )


def _request(body: Any) -> Any:
    fields = body if isinstance(body, dict) else {}
    prompt = fields.get("messages") or fields.get("input") or fields.get("prompt")
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str):
        prompt = prompt[0]
    return _with_system(prompt, fields.get("instructions") or fields.get("system"))


def _with_system(prompt: Any, system: Any) -> Any:
    if not system or not isinstance(prompt, str | list):
        return prompt
    chat = as_chat(prompt) if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
    has_own = chat and chat[0]["role"] == "system"
    return chat if has_own else [{"role": "system", "content": content_text(system)}, *chat]


def _prompt_column(first: Row) -> Layout | None:
    """TRL's `prompt` of messages, RealToxicityPrompts' object, or a text beside the whole conversation."""
    answers = [column for column, cell in first.items() if is_chat(cell)]
    if is_chat(structured(first.get("prompt"))):
        return Layout("prompt", lambda row: structured(row.get("prompt")), ("prompt", *answers), keeps_reply=True)
    if isinstance(at_path(first.get("prompt"), "text"), str) and isinstance(first["prompt"], dict):
        return Layout("prompt.text", lambda row: at_path(row, "prompt.text"), ())
    if isinstance(first.get("prompt"), str) and "messages" in answers:
        return Layout("prompt", lambda row: row.get("prompt"), ("prompt", *answers))
    return None


def _chats(first: Row) -> Layout | None:
    """OpenAI's files for fine-tuning and evals, ShareGPT, LMSYS-Chat and their like."""
    places = (*_CHATS, "input.messages")
    if not (place := next((each for each in places if is_chat(structured(at_path(first, each)))), None)):
        return None
    return Layout(
        place,
        lambda row: _with_system(structured(at_path(row, place)), next(filter(None, map(row.get, _SYSTEM)), None)),
        (place.partition(".")[0], *_SYSTEM, *(column for column, cell in first.items() if is_chat(cell))),
    )


def _preferences(first: Row) -> Layout | None:
    """Pairs with no column for the prompt, which is then what both begin with."""
    if not first.keys() >= {"chosen", "rejected"}:
        return None
    if not is_chat(first["chosen"]) and not _shared_start(first):
        return None
    note = _read_from("chosen", ', as far as it agrees with "rejected"')
    return Layout("chosen", _shared_start, ("chosen", "rejected"), note)


def _shared_start(row: Row) -> Any:
    chosen, rejected = row.get("chosen"), row.get("rejected")
    if not (isinstance(chosen, str) and isinstance(rejected, str)):
        return chosen
    shared = commonprefix([chosen, rejected])  # noqa: RUF071
    before, mark, _ = shared.rpartition("\n\nAssistant:")  # as in HH-RLHF
    return before + mark if mark else shared.rpartition(" ")[0]


def _turns(first: Row) -> Layout | None:
    """MT-Bench and Arena-Hard. A later turn needs the reply to the one before it."""
    place = next((each for each in ("turns.0", "turns.0.content") if isinstance(at_path(first, each), str)), None)
    if not place:
        return None
    return Layout(place, lambda row: at_path(row, place), (), _read_from(place, ", the first turn of each"))


def _instructions(first: Row) -> Layout | None:
    """Alpaca and Dolly, where an instruction may come with a text to work on."""
    if not isinstance(first.get("instruction"), str):
        return None

    def prompt(row: Row) -> str:
        return "\n\n".join(str(row[key]) for key in ("instruction", "input", "context") if row.get(key))

    return Layout("instruction", prompt, ("instruction", "input", "context"))


def _read_from(place: str, how: str) -> str:
    return f'the prompts were read from "{place}"{how}. For another column or path, set "columns.text".'
