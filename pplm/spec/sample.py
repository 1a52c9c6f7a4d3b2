"""One generated text with its place in the job and its scores."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from pplm.spec.fields import is_none

FinishReason = Literal["length", "eos", "stop"]


class Scores(BaseModel):
    perplexity: float | None = Field(description="Of the completion under the unsteered model; null if it is empty.")
    distinct: float | None = Field(description="Mean share of distinct 1-, 2- and 3-grams; null if it has no words.")
    attributes: dict[str, float] = Field(description="From 0 to 1, for every attribute that the job names.")


class Neighbour(BaseModel):
    prompt_index: int
    prompt_id: str
    similarity: float = Field(description="The cosine of the two embeddings.")


class Logprob(BaseModel):
    token: str
    logprob: float = Field(description="Under the unsteered model, at temperature 1.")


class TokenLogprob(Logprob):
    top: list[Logprob] = Field(description="The likeliest tokens at its place, likeliest first.")


class Sample(BaseModel):
    index: int = Field(description="Counts from 0 by prompt, then condition, then sample.")
    prompt_index: int
    prompt_id: str
    prompt: str = Field(description="Within the condition's template. Of a chat, the last user message.")
    condition: str
    sample_index: int
    completion: str = Field(description="Without the prompt.")
    reasoning: str | None = Field(default=None, exclude_if=is_none, description="If the model was asked to think.")
    token_ids: list[int] = Field(description="Without the prompt.")
    finish_reason: FinishReason
    accepted: bool = Field(description="Whether it meets the thresholds of its `selection`.")
    metadata: dict[str, Any]
    scores: Scores
    prompt_tokens: int | None = Field(default=None, exclude_if=is_none, description="With `count_prompt_tokens`.")
    logprobs: list[TokenLogprob] | None = Field(default=None, exclude_if=is_none, description="With `logprobs`.")
    embedding: list[float] | None = Field(default=None, exclude_if=is_none, description="Of an `embed` job.")
    neighbours: list[Neighbour] | None = Field(default=None, exclude_if=is_none, description="Likewise; nearest first.")
