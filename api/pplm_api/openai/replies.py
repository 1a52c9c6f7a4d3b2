"""A job's samples as OpenAI's completion objects, whole or as the chunks of a stream."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import accumulate
from typing import Any

from pplm.spec.resolved import Resolved
from pplm.spec.sample import Logprob, Sample

Json = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """What the parts of one request's answer share."""

    is_chat: bool
    id: str
    created: int
    model: str
    fingerprint: str
    echo: bool = False

    def whole(self, samples: Sequence[Sample], job_id: str, warnings: Sequence[str]) -> Json:
        choices = []
        for index, sample in enumerate(samples):
            message = {"role": "assistant", "content": sample.completion, "refusal": None} | _reasoning(sample)
            text = {"message": message} if self.is_chat else {"text": sample.prompt * self.echo + sample.completion}
            choices.append({"index": index, **text, **self._ending(sample)})
        about = {"usage": usage(samples), "pplm": {"job": job_id, "warnings": list(warnings)}}
        return self._object("chat.completion", choices) | about

    def opening(self, index: int) -> Json:
        delta = {"role": "assistant", "content": "", "refusal": None}
        return self.chunk([{"index": index, "delta": delta, "logprobs": None, "finish_reason": None}])

    def piece(self, index: int, text: str, of: Sample | None = None) -> Json:
        """The chunk that adds `text` to a choice, with the log-probabilities of a sample that has ended."""
        added = {"delta": {"content": text}} if self.is_chat else {"text": text}
        return self.chunk([{"index": index, **added, "logprobs": of and self._logprobs(of), "finish_reason": None}])

    def closing(self, sample: Sample, job_id: str, warnings: Sequence[str]) -> Json:
        nothing: Json = {"delta": _reasoning(sample)} if self.is_chat else {"text": ""}
        choice = {"index": sample.index, **nothing, **self._ending(sample), "logprobs": None}
        return self.chunk([choice]) | {"pplm": {"job": job_id, "warnings": list(warnings)}}

    def chunk(self, choices: list[Json]) -> Json:
        return self._object("chat.completion.chunk", choices)

    def _object(self, chat_kind: str, choices: list[Json]) -> Json:
        prefix, kind = ("chatcmpl", chat_kind) if self.is_chat else ("cmpl", "text_completion")
        named = {"id": f"{prefix}-{self.id}", "object": kind, "created": self.created, "model": self.model}
        return named | {"system_fingerprint": self.fingerprint, "choices": choices}

    def _ending(self, sample: Sample) -> Json:
        return {
            "logprobs": self._logprobs(sample),
            "finish_reason": "length" if sample.finish_reason == "length" else "stop",
            "pplm": {"accepted": sample.accepted, "scores": sample.scores.model_dump()},
        }

    def _logprobs(self, sample: Sample) -> Json | None:
        if (tokens := sample.logprobs) is None:
            return None
        if self.is_chat:
            content = [_token(each) | {"top_logprobs": list(map(_token, each.top))} for each in tokens]
            return {"content": content, "refusal": None}
        return {
            "tokens": [each.token for each in tokens],
            "token_logprobs": [each.logprob for each in tokens],
            "top_logprobs": [{other.token: other.logprob for other in (*each.top, each)} for each in tokens],
            "text_offset": list(accumulate((len(each.token) for each in tokens), initial=len(sample.prompt)))[:-1],
        }


def fingerprint(resolved: Resolved) -> str:
    """Changes with the weights that a prepared job runs, and with their number format."""
    weights = [resolved.get(name) for name in ("model_revision", "adapter_revision", "dtype")]
    return f"fp_{sha256(json.dumps(weights).encode()).hexdigest()[:10]}"


def usage(samples: Sequence[Sample]) -> dict[str, int]:
    """Each prompt counts once, however many choices it has."""
    prompt = sum({sample.prompt_index: sample.prompt_tokens or 0 for sample in samples}.values())
    completion = sum(len(sample.token_ids) for sample in samples)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _reasoning(sample: Sample) -> Json:
    """As vLLM names it."""
    return {} if sample.reasoning is None else {"reasoning": sample.reasoning}


def _token(token: Logprob) -> Json:
    spelled = None if "\ufffd" in token.token else list(token.token.encode())
    return {"token": token.token, "logprob": token.logprob, "bytes": spelled}
