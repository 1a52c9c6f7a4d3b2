"""How tokens are drawn and when a text ends."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from pplm.spec import limits
from pplm.spec.fields import Request, refuse


class Decoding(Request):
    """The same for every condition. The two repetition settings default to off when a condition uses `original`."""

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
    no_repeat_ngram_size: int = Field(default=3, ge=0, le=32, description="No run of so many tokens repeats; 0 is off.")

    @field_validator("temperature", mode="before")
    @classmethod
    def _point_to_greedy(cls, temperature: Any) -> Any:
        if temperature == 0:
            raise refuse("", 'must be at least 0.01. To always take the likeliest token, set "greedy": true.')
        return temperature

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.min_new_tokens > self.max_new_tokens:
            raise refuse("min_new_tokens", f"is above max_new_tokens, {self.max_new_tokens}. Lower it or raise that.")
        return self

    def for_original(self) -> Self:
        """With the repetition settings off, as in the published script, unless they were given."""
        off = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        return self.model_copy(update={name: off[name] for name in off.keys() - self.model_fields_set})
