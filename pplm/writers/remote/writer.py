"""Turns requests into chats for a remote model, and keeps each reply so that none is paid for twice."""

import json
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from zlib import crc32

import regex
from pydantic import JsonValue, TypeAdapter

from pplm.errors import WorkerFault, invalid, quoted, suggest
from pplm.spec.generation.feasibility import tokens_for
from pplm.spec.known_models import REMOTE
from pplm.spec.resolved import RemoteStyle, Resolved
from pplm.text.frequency import FUNCTION_WORDS, rank
from pplm.writers.base import ByLabel, Draft, Keywords, Plan, Request, Task, Writer
from pplm.writers.remote.server import RemoteServer, Reply

_INSTRUCTION = (
    "You write realistic texts, as real people write them. Answer each request with the text alone, with no "
    "introduction, no Markdown, no quotation marks around it and no gaps to fill in."
)
_TEMPERATURE = 0.9
_REPLIES_A_BATCH = 64  # for each request in flight, so that a chunk's last few leave the server idle only briefly
_LEAST_TOKENS, _TOKENS_A_WORD = 200, 5  # with room for any language, since only those that are written are paid for
_KEYWORDS, _NEIGHBOURS, _LIST_TOKENS = 80, 24, 600
_EXAMPLE_CHARACTERS = 3_000
_SAVE_SECONDS = 0.5
_LIST_MARKS = ' \t\r-*•.)"“”0123456789'
_KEYWORD = regex.compile(r"[\p{L}\p{M}][\p{L}\p{M}'’-]{1,29}")


class RemoteWriter(Writer):
    def __init__(self, server: RemoteServer, model: str, task: Task, resolved: Resolved) -> None:
        super().__init__(task)
        self._server, self._model = server, model.removeprefix(REMOTE)
        self._style = resolved.get("remote_style", RemoteStyle(is_strict=False, thinks=False))
        self._is_asked_to_think = task.options.asks_to_think
        self.resume(None, lambda _: None)

    def resume(self, stored: bytes | None, save: Callable[[bytes], None]) -> None:
        self._replies, self._save = {key: Reply(*each) for key, each in json.loads(stored or b"{}").items()}, save

    @property
    def tokens(self) -> Counter[str]:
        replies = self._replies.values()
        return Counter(
            prompt=sum(e.prompt_tokens for e in replies), completion=sum(e.completion_tokens for e in replies)
        )

    def plan(self, longest: Sequence[Request], raise_if_cancelled: Callable[[], None]) -> Plan:
        """One request shows whether the key and the model are right, and which fields the server takes."""
        # llama.cpp answers to any name, and Ollama leaves out a tag.
        if (listed := self._server.models()) and not {self._model, f"{self._model}:latest"} & set(listed):
            unlisted = (
                f"The server of PPLM_REMOTE_URL has no model {quoted(self._model)}. {suggest(self._model, listed)}"
            )
        else:
            unlisted = ""
        request = max(longest, key=lambda each: len(str(each.prompt)))
        for is_strict in (False, True):
            self._style["is_strict"] = is_strict
            try:
                (reply,) = self._ask({f"plan/{is_strict}": self._text_body(request)}, raise_if_cancelled)
            except WorkerFault as error:
                raise (
                    WorkerFault(unlisted, error.code) if unlisted and error.code == "model_unavailable" else error
                ) from None
            if not reply.refusal:
                self._style["thinks"] = is_strict or bool(reply.reasoning) or not reply.text
                size = self.task.batch_size or _REPLIES_A_BATCH * self._server.concurrency
                warnings = [f"{unlisted} It answered all the same, so check that it runs the model that you mean."]
                resolved: Resolved = {
                    "batch_size": size,
                    "remote_style": self._style,
                    "trial_tokens": dict(self.tokens),
                }
                return Plan(resolved, warnings * bool(unlisted))
        raise invalid("spec.model", unlisted or f"its server refused the request for a text: {reply.refusal}")

    def prepare(
        self, examples: Sequence[tuple[str, str]], batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> JsonValue:
        language, task = self.task.language_name, self.task
        questions = [
            f"Text: {task.about}\nIt shows this: {meaning}\nList {_KEYWORDS} different single words in {language} that "
            "such texts often contain, the most typical first. Answer with the words alone, separated by commas."
            for meaning in task.meanings.values()
        ]
        lists = self._lists("keywords", questions, raise_if_cancelled)
        items = ((each.strip(_LIST_MARKS) for each in regex.split("[,，、\n]", own)) for own in lists)
        return [list(dict.fromkeys(filter(_KEYWORD.fullmatch, own)))[:_KEYWORDS] for own in items]

    def neighbours(self, batch_size: int, raise_if_cancelled: Callable[[], None]) -> list[str]:
        question = (
            f"Text: {self.task.about}\nSome such texts show these things: {'; '.join(self.task.meanings.values())}\n"
            f"List {_NEIGHBOURS} other things that one may show. Answer in English, with a few words on each line."
        )
        (listed,) = self._lists("neighbours", [question], raise_if_cancelled)
        return [line for each in listed.splitlines() if 3 < len(line := each.strip(_LIST_MARKS)) < 100]

    def study(self, notes: JsonValue, examples: ByLabel, counted: ByLabel) -> dict[str, Keywords]:
        lists = TypeAdapter(list[list[str]]).validate_python(notes)
        counts = Counter(word for own in lists for word in set(map(str.casefold, own)))

        def is_telling(word: str) -> bool:
            return counts[word.casefold()] == 1 and rank(word, self.task.language) >= FUNCTION_WORDS

        weighted = ({word: 1 / (at + 10) for at, word in enumerate(own) if is_telling(word)} for own in lists)
        return super().study(notes, examples, counted) | dict(zip(self.task.meanings, weighted, strict=True))

    def write(
        self, requests: Sequence[Request], batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> tuple[list[Draft], list[str]]:
        replies = self._ask({each.stream: self._text_body(each) for each in requests}, raise_if_cancelled)
        drafts = [
            Draft(
                each.text,
                is_cut_off=each.finish_reason == "length",
                is_refused=bool(each.refusal) or each.finish_reason == "content_filter",
                reasoning=each.reasoning if self._is_asked_to_think else None,
            )
            for each in replies
        ]
        refusal = next((each.refusal for each in replies if each.refusal), None)
        return drafts, ["The server refused some requests. The report counts them as refusals."] * bool(refusal)

    def _lists(self, name: str, questions: Sequence[str], raise_if_cancelled: Callable[[], None]) -> list[str]:
        chats = {f"{name}/{at}": [{"role": "user", "content": each}] for at, each in enumerate(questions)}
        bodies = {key: self._body(chat, _LIST_TOKENS, f"{self.task.seed}/{key}") for key, chat in chats.items()}
        return [each.text for each in self._ask(bodies, raise_if_cancelled)]

    def _text_body(self, request: Request) -> dict[str, Any]:
        """Some templates take no system message, so the instruction opens the first request."""
        rules, shown = self.task.constraints, request.demonstrations
        turns = [each for prompt, text in shown for each in (str(prompt), text[:_EXAMPLE_CHARACTERS])]
        turns.append("\n".join([str(request.prompt), *_rules(self.task)]))
        turns[0] = f"{_INSTRUCTION}\n\n{turns[0]}"
        messages = [{"role": ("user", "assistant")[at % 2], "content": each} for at, each in enumerate(turns)]
        tokens = max(_LEAST_TOKENS, 3 * tokens_for(rules), _TOKENS_A_WORD * (self.task.form.words or 0))
        body = self._body(messages, tokens, request.stream)
        if rules.json_schema is not None:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "row", "schema": rules.json_schema},
            }
        return body

    def _body(self, messages: list[dict[str, str]], tokens: int, stream: str) -> dict[str, Any]:
        options, body = self.task.options, {"model": self._model, "messages": messages}
        tokens += options.reasoning_tokens * (self._style["thinks"] or self._is_asked_to_think)
        if self._style["is_strict"]:  # as OpenAI's own is, whose newer models take none of the fields below
            effort = (options.chat_template_kwargs or {}).get("reasoning_effort")
            return body | {"max_completion_tokens": tokens} | ({"reasoning_effort": effort} if effort else {})
        variables = {"enable_thinking": self._is_asked_to_think} | (options.chat_template_kwargs or {})
        drawn = {"temperature": _TEMPERATURE, "seed": crc32(stream.encode()) >> 1}
        return body | drawn | {"max_tokens": tokens, "chat_template_kwargs": variables}

    def _ask(self, bodies: Mapping[str, Mapping[str, Any]], raise_if_cancelled: Callable[[], None]) -> list[Reply]:
        saved, saved_at = len(self._replies), time.monotonic()

        def save() -> None:
            nonlocal saved, saved_at
            if len(self._replies) > saved:
                self._save(json.dumps(self._replies).encode())
                saved, saved_at = len(self._replies), time.monotonic()

        def between() -> None:
            if time.monotonic() >= saved_at + _SAVE_SECONDS:
                save()
            raise_if_cancelled()

        try:
            for come in self._server.replies({key: bodies[key] for key in bodies if key not in self._replies}, between):
                self._replies |= come
        finally:
            save()
        return [self._replies[key] for key in bodies]


def _rules(task: Task) -> list[str]:
    """Those that a local model is held to while it writes."""
    rules = task.constraints
    stated = [f"Do not use these words: {', '.join(rules.exclude[:50])}"] * bool(rules.exclude)
    stated += [f"The whole text must match this regular expression: {rules.regex}"] * bool(rules.regex)
    stated += [f"The text must be JSON of this schema: {json.dumps(rules.json_schema)}"] * (
        rules.json_schema is not None
    )
    return stated + ["Keep it on one line."] * (not task.form.has_lines and not rules.grammar())
