"""OpenAI's completion and chat requests, and the `generate` job that each becomes."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from pplm.spec import limits
from pplm.spec.fields import Metadata, Name, Request, refuse
from pplm.store.erasure import Retention

CHOICES = 2_048
UNSUPPORTED = "is not supported by this server"
# OpenAI has none of these. Its text has no penalty on repeats, and a small model needs transformers' cut of the tail.
_DECODING = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
_TOP_K = 50
_LOWEST_TEMPERATURE = 0.01
_REASONING_TOKENS = {"low": 512, "medium": 1_024, "high": 4_096, "xhigh": 16_384}
_INSTEAD = {
    "logit_bias": "To favour or ban words, send attributes or constraints in the field pplm.",
    "best_of": 'To keep the best of several, send "pplm": {"selection": {"best_of": 4}}.',
}
_Unsupported = dict[str, tuple[Any, ...]]
_Tokens = Annotated[int, Field(ge=1, le=limits.NEW_TOKENS)]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class Parameters(Request):
    """An object of OpenAI's, some of whose fields cannot be honoured."""

    # Each with the values that ask for nothing, which clients send unbidden.
    unsupported: ClassVar[_Unsupported] = {}

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name, harmless in cls.unsupported.items():
            if data.get(name) not in (None, *harmless):
                raise refuse(name, f"{UNSUPPORTED}. Remove it. {_INSTEAD.get(name, '')}".strip())
        return {name: value for name, value in data.items() if name not in cls.unsupported and value is not None}


class StreamOptions(Parameters):
    unsupported: ClassVar[_Unsupported] = {"include_obfuscation": (False,)}

    include_usage: bool = False


class JsonSchema(BaseModel):
    name: str = ""
    description: str | None = None
    definition: dict[str, Any] = Field(alias="schema")
    strict: bool | None = None  # the schema is kept either way


class ResponseFormat(Parameters):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _check_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise refuse("json_schema", 'goes with the type "json_schema", and with no other. Give both or neither.')
        return self

    def constraints(self) -> dict[str, Any]:
        if self.type == "text":
            return {}
        return {"json_schema": self.json_schema.definition if self.json_schema else {"type": "object"}}


class Message(Parameters):
    unsupported: ClassVar[_Unsupported] = {
        **dict.fromkeys(("refusal", "audio", "function_call", "tool_call_id"), ()),
        **dict.fromkeys(("tool_calls", "annotations"), ([],)),
    }

    role: Literal["developer", "system", "user", "assistant"]
    content: str
    name: str | None = None  # which no chat template of an open model reads
    reasoning: str | None = None  # of an earlier reply, likewise
    parsed: Any = None  # which the SDK adds to a reply, and sends back with it

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise refuse("", f'has a part that {UNSUPPORTED}. Send only parts of the type "text".')
        return "\n".join(part["text"] for part in content)


class GenerationRequest(Parameters):
    """What completions and chats share."""

    unsupported: ClassVar[_Unsupported] = {"logit_bias": ({},)}
    prompts_parameter: ClassVar[str]

    model: Name
    max_tokens: _Tokens | None = None
    n: int = Field(default=1, ge=1, le=128)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    stop: Annotated[list[str], BeforeValidator(_listed)] = Field(default=[], max_length=64)
    temperature: float = Field(default=1, ge=0, le=2)
    top_p: float = Field(default=1, ge=0, le=1)
    top_k: int = Field(default=_TOP_K, ge=-1, le=10**6)  # as other servers of open models have it
    presence_penalty: float = Field(default=0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0, ge=-2, le=2)
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = Field(default=None, max_length=1_000)
    store: bool | None = None
    pplm: dict[str, Any] = Field(default={})

    @model_validator(mode="after")
    def _check_condition(self) -> Self:
        if "name" in self.pplm:
            raise refuse("pplm.name", "is not needed, since a request has one condition. Remove it.")
        for name in ("decoding", "constraints"):
            if not isinstance(self.pplm.get(name), dict | None):
                raise refuse(f"pplm.{name}", "must be a JSON object.")
        if self.response_format.constraints() and "json_schema" in (self.pplm.get("constraints") or {}):
            raise refuse("response_format", "asks for JSON, and so does pplm.constraints.json_schema. Keep one.")
        return self

    def prompts(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def most_tokens(self) -> int | None:
        """None for as many as the context holds."""
        raise NotImplementedError

    def alternatives(self) -> int | None:
        """How many of the likeliest tokens to give at each place, or None for no log-probabilities at all."""
        raise NotImplementedError

    def job_metadata(self) -> dict[str, Any]:
        return {"user": self.user} if self.user else {}

    def retention(self) -> Retention | None:
        return "day" if self.store is None else None if self.store else "answer"

    def job_seed(self) -> int | None:
        return None if self.seed is None else self.seed % 2**53

    def settings(self) -> dict[str, Any]:
        """The job's spec, but for its prompts and its seed."""
        condition = {"name": "request", **self.pplm}
        own = condition.pop("decoding", None) or {}
        decoding = {
            **_DECODING,
            "stop": self.stop,
            **self.model_dump(include={"presence_penalty", "frequency_penalty"}),
        }
        decoding |= {"max_new_tokens": most} if (most := self.most_tokens()) else {}
        if self.temperature < _LOWEST_TEMPERATURE or not self.top_p:
            decoding["greedy"] = True
        else:
            decoding |= {"temperature": self.temperature, "top_p": self.top_p}
        if own.get("num_beams") in (None, 1):
            unsent = {"temperature", "top_p", "top_k", "repetition_penalty", *([] if most else ["max_new_tokens"])}
            decoding |= {"top_k": max(self.top_k, 0), "from_model": sorted(unsent - self.model_fields_set - own.keys())}
        if constraints := self.response_format.constraints():
            condition["constraints"] = (condition.get("constraints") or {}) | constraints
        spec = {"model": self.model, "conditions": [condition], "decoding": decoding | own}
        if constraints and self.stream:
            spec["selection"] = {"max_attempts": 1}  # since no text can be sent while another may replace it
        return spec | {"samples_per_prompt": self.n, "logprobs": self.alternatives(), "count_prompt_tokens": True}

    def parameter(self, field: str) -> str:
        """The parameter that a field of the job comes from."""
        tokens = "max_completion_tokens" if "max_completion_tokens" in self.model_fields_set else "max_tokens"
        decoding = {"max_new_tokens": tokens, "stop": "stop", "temperature": "temperature", "top_p": "top_p"}
        own = self.pplm.get("decoding") or {}
        renamed = {
            r"prompts\[\d+\]\.messages": "messages",
            r"prompts.*": self.prompts_parameter,
            r"samples_per_prompt": "n",
            **{rf"(conditions\[0\]\.)?decoding\.{key}\b": name for key, name in decoding.items() if key not in own},
            **{
                rf"conditions\[0\]\.constraints\.{key}.*": "response_format"
                for key in self.response_format.constraints()
            },
            r"conditions\[0\]": "pplm",
            r"decoding": "pplm.decoding",
        }
        field = field.removeprefix("spec.")
        for pattern, name in renamed.items():
            if found := re.match(pattern, field):
                return name + field[found.end() :]
        return field


class CompletionRequest(GenerationRequest):
    unsupported: ClassVar[_Unsupported] = GenerationRequest.unsupported | {"suffix": ("",), "best_of": (1,)}
    prompts_parameter = "prompt"

    prompt: list[str] = Field(default=[""], min_length=1, max_length=CHOICES)
    logprobs: int | None = Field(default=None, ge=0, le=limits.TOP_LOGPROBS)
    echo: bool = False

    @field_validator("prompt", mode="before")
    @classmethod
    def _refuse_tokens(cls, prompt: Any) -> Any:
        if isinstance(prompt, list) and prompt and isinstance(prompt[0], int | list):
            raise refuse("", f"as token ids {UNSUPPORTED}. Send text.")
        return _listed(prompt)

    @model_validator(mode="after")
    def _check_completion(self) -> Self:
        if self.echo and self.logprobs is not None:
            raise refuse("echo", f"with logprobs {UNSUPPORTED}, which scores no prompt. Keep one.")
        if (choices := self.n * len(self.prompt)) > CHOICES:
            raise refuse("n", f"makes {choices:,} choices, and a request holds at most {CHOICES:,}. Use a batch.")
        return self

    def prompts(self) -> list[dict[str, Any]]:
        return [{"text": text} for text in self.prompt]

    def most_tokens(self) -> int:
        return self.max_tokens or 16

    def alternatives(self) -> int | None:
        return self.logprobs


class ChatRequest(GenerationRequest):
    unsupported: ClassVar[_Unsupported] = GenerationRequest.unsupported | {
        **dict.fromkeys(("audio", "moderation", "prediction", "verbosity", "web_search_options"), ()),
        **dict.fromkeys(("prompt_cache_options", "prompt_cache_retention"), ()),
        **dict.fromkeys(("tools", "functions"), ([],)),
        **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
        "parallel_tool_calls": (True, False),
        "modalities": (["text"],),
        "service_tier": ("auto", "default"),
    }
    prompts_parameter = "messages"

    messages: list[Message] = Field(min_length=1, max_length=limits.MESSAGES)
    max_completion_tokens: _Tokens | None = None
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=limits.TOP_LOGPROBS)
    metadata: Metadata = Field(default={})
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] = "none"
    chat_template_kwargs: dict[str, Any] | None = None  # as other servers of open models have it
    # These two change no reply.
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None

    @model_validator(mode="after")
    def _check_chat(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise refuse("top_logprobs", 'needs "logprobs": true. Add that.')
        if self.max_tokens and self.max_completion_tokens not in (None, self.max_tokens):
            raise refuse("max_tokens", "differs from max_completion_tokens. Keep one.")
        return self

    def prompts(self) -> list[dict[str, Any]]:
        roles = {"developer": "system"}
        return [{"messages": [{"role": roles.get(m.role, m.role), "content": m.content} for m in self.messages]}]

    def most_tokens(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    def settings(self) -> dict[str, Any]:
        most = _REASONING_TOKENS.get(self.reasoning_effort)
        variables = ({"reasoning_effort": self.reasoning_effort} if most else {}) | (self.chat_template_kwargs or {})
        return super().settings() | {"chat_template_kwargs": variables or None, "max_reasoning_tokens": most}

    def job_metadata(self) -> dict[str, Any]:
        return super().job_metadata() | self.metadata


ENDPOINTS: dict[str, type[GenerationRequest]] = {
    "/v1/completions": CompletionRequest,
    "/v1/chat/completions": ChatRequest,
}
