"""How tokens are drawn and when a text ends."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pplm.spec import limits
from pplm.spec.fields import Request, refuse


class Decoding(Request):
    """The same for every condition. The two repetition settings default to on only to `continue` without `original`."""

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
    num_beams: int = Field(default=1, ge=1, le=limits.BEAMS, description="Above 1, beam search in place of sampling.")
    length_penalty: float = Field(
        default=1.0, ge=0, le=10, description="A beam's log-probability is divided by its length to this power."
    )
    order: Literal["forward", "backward", "random"] = Field(default="forward", description="For a `permutation` model.")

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

    @model_validator(mode="after")
    def _check_beams(self) -> Self:
        idle = ("temperature", "top_k", "top_p", "stop") if self.num_beams > 1 else ("length_penalty",)
        for name in idle:
            if getattr(self, name) != Decoding.model_fields[name].default:
                kind = "does not go with beam search" if self.num_beams > 1 else "is for beam search"
                raise refuse(name, f"{kind}, and num_beams is {self.num_beams}. Change one of them.")
        return self

    def allowing_repeats(self) -> Self:
        """A copy with the repetition settings off, unless they were given."""
        off = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        return self.model_copy(update={name: off[name] for name in off.keys() - self.model_fields_set})
