"""How tokens are drawn and when a text ends."""

from collections.abc import Mapping
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer, model_validator

from pplm.spec import limits
from pplm.spec.fields import Request, refuse


class Decoding(Request):
    """The two repetition settings default to on only to `continue` without `original`."""

    max_new_tokens: int = Field(default=40, ge=1, le=limits.NEW_TOKENS)
    min_new_tokens: int = Field(default=0, ge=0, le=limits.NEW_TOKENS, description="Nothing ends a text before this.")
    temperature: float = Field(default=1.0, ge=0.01, le=100)
    top_k: int = Field(default=10, ge=0, le=10**6, description="0 keeps every token.")
    top_p: float = Field(default=1.0, gt=0, le=1, description="Applied after `top_k`.")
    greedy: bool = Field(default=False, description="Always take the likeliest token.")
    stop: list[Annotated[str, Field(min_length=1, max_length=200)]] = Field(
        default=[], max_length=64, description="The completion ends before the first of these."
    )
    stop_at_eos: bool = Field(default=True, description="If false, the end-of-text token is a token like any other.")
    repetition_penalty: float = Field(
        default=1.3, ge=1, le=10, description="Multiplies the log-probability of tokens already in the text."
    )
    presence_penalty: float = Field(
        default=0, ge=-2, le=2, exclude_if=not_, description="Taken from the logit of a token in the completion."
    )
    frequency_penalty: float = Field(
        default=0, ge=-2, le=2, exclude_if=not_, description="The same, for each time that it is there."
    )
    no_repeat_ngram_size: int = Field(default=3, ge=0, le=32, description="No run of this length repeats; 0 is off.")
    no_repeat_unit: Literal["words", "tokens"] = Field(default="words", description="What that length counts.")
    token_healing: bool = Field(default=True, description="Let the first new token hold a prompt's last space.")
    num_beams: int = Field(default=1, ge=1, le=limits.BEAMS, description="Above 1, beam search in place of sampling.")
    length_penalty: float = Field(
        default=1.0, ge=0, le=10, description="A beam's log-probability is divided by its length to this power."
    )
    order: Literal["forward", "backward", "random"] = Field(default="forward", description="For a `permutation` model.")
    from_model: list[Literal["temperature", "top_p", "top_k", "repetition_penalty", "max_new_tokens"]] = Field(
        default=[],
        max_length=5,
        exclude_if=not_,
        description="The fields that the model's generation_config.json overrides. Its context sets `max_new_tokens`.",
    )

    @field_validator("temperature", mode="before")
    @classmethod
    def _point_to_greedy(cls, temperature: Any) -> Any:
        if temperature == 0:
            raise refuse("", 'must be at least 0.01. To always take the likeliest token, set "greedy": true.')
        return temperature

    @model_validator(mode="after")
    def _check_alone(self) -> Self:
        self.check()
        return self

    def check(self, path: str = "") -> None:
        """Refuse fields that do not go together. path: what stands before their names."""
        if self.min_new_tokens > self.max_new_tokens:
            too_many = f"is above max_new_tokens, {self.max_new_tokens}. Lower it or raise that."
            raise refuse(f"{path}min_new_tokens", too_many)
        idle = ("temperature", "top_k", "top_p", "stop", "from_model") if self.num_beams > 1 else ("length_penalty",)
        for name in idle:
            if getattr(self, name) != Decoding.model_fields[name].default:
                kind = "does not go with beam search" if self.num_beams > 1 else "is for beam search"
                raise refuse(path + name, f"{kind}, and num_beams is {self.num_beams}. Change one of them.")

    @property
    def is_random(self) -> bool:
        return not (self.greedy or self.top_k == 1 or self.num_beams > 1)

    @property
    def is_open_ended(self) -> bool:
        return "max_new_tokens" in self.from_model

    @property
    def reserved_tokens(self) -> int:
        """Those that memory is set aside for at the start. Few open-ended texts come near their limit."""
        return min(self.max_new_tokens, limits.RESERVED_TOKENS) if self.is_open_ended else self.max_new_tokens

    def for_model(self, defaults: Mapping[str, float], room: int) -> Self:
        """With its `from_model` filled in. room: the tokens that the context has left."""
        own = {**defaults, "max_new_tokens": min(room, limits.NEW_TOKENS)}
        return self.model_copy(update={name: own[name] for name in self.from_model if name in own})

    def allowing_repeats(self) -> Self:
        """A copy with the repetition settings off, unless they were given."""
        off = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        return self.model_copy(update={name: off[name] for name in off.keys() - self.model_fields_set})


class ConditionDecoding(Decoding):
    """The fields in which a condition's decoding differs from the job's."""

    @model_validator(mode="after")
    def _check_alone(self) -> Self:
        return self  # it is checked together with the job's

    @model_serializer(mode="wrap")
    def _given_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if name in self.model_fields_set}
