"""A job's constraints against the rest of its spec: refusing what cannot be met, and defaults that leave room."""

import json
import math
from typing import Any

from pplm.errors import quoted
from pplm.spec import limits
from pplm.spec.constraints.rules import Constraints, as_compared
from pplm.spec.fields import refuse
from pplm.spec.generation.conditions import Condition, ConditionsSpec
from pplm.spec.generation.decoding import Decoding
from pplm.spec.generation.prompts import Prompt
from pplm.text.words import words

ATTEMPTS = 3
_TOKENS_A_WORD = 1.6
_TOKENS_A_PHRASE = 12
_MOST_FOR_MAX_WORDS = 512  # by default, which leaves half of GPT-2's context to the prompt


def count_grammars(spec: Any) -> None:
    """Refuse a spec, as it was given, with too many patterns and schemas. Each would be compiled first."""
    conditions = spec.get("conditions") if isinstance(spec, dict) else None
    if type(conditions) is not list:
        return
    given = [each.get("constraints") for each in conditions if isinstance(each, dict)]
    grammars = (each.get("regex") or each.get("json_schema") for each in given if isinstance(each, dict))
    if len(set(map(repr, filter(None, grammars)))) >= limits.GRAMMARS:
        raise refuse("conditions", f"have {limits.GRAMMARS} or more different patterns and schemas. Split the job.")


def complete_constraints(spec: ConditionsSpec, prompts: list[Prompt]) -> None:
    """Refuse constraints that cannot be met, and raise the defaults that would leave them too little room."""
    longest = max((prompt.include for prompt in prompts if prompt.include), key=_tokens_for_phrases, default=[])
    of_prompts = Constraints.model_construct(include=longest)
    is_free = "max_new_tokens" not in spec.decoding.model_fields_set
    if is_free and (of_job := Constraints.merged(spec.constraints, of_prompts)):
        spec.decoding.max_new_tokens = max(spec.decoding.max_new_tokens, tokens_for(of_job))
    for at, condition in enumerate(spec.conditions):
        if not (rules := Constraints.merged(spec.constraints, condition.constraints, of_prompts)):
            continue
        path = f"conditions[{at}].constraints." if condition.constraints else "constraints."
        if condition.constraints and spec.constraints:
            (spec.constraints_of(condition) or rules).check(path)
        has_own = condition.decoding and "max_new_tokens" in condition.decoding.model_fields_set
        if is_free and not has_own and tokens_for(rules) > spec.decoding.max_new_tokens:
            condition.override_decoding(max_new_tokens=tokens_for(rules))
        _check_decoding(spec, condition, spec.constraints_of(condition) or Constraints(), path)
        if "max_attempts" not in condition.selection.model_fields_set and spec.decoding_of(condition).is_random:
            condition.selection.max_attempts = ATTEMPTS
    if longest:
        _check_prompts(spec, prompts)


def tokens_for(rules: Constraints) -> int:
    """Enough new tokens for a text to keep these rules without haste."""
    wanted = [
        _tokens_for_phrases(rules.include),
        _TOKENS_A_WORD * rules.min_words + 24 if rules.min_words else 0,
        min(_TOKENS_A_WORD * rules.max_words + 4, _MOST_FOR_MAX_WORDS) if rules.max_words else 0,
    ]
    if grammar := rules.grammar():
        shortest = len(grammar.shortest)
        wanted.append(80 + min(1.5 * shortest, 256 + shortest / 2) if grammar.is_json else 40 + shortest)
    return min(math.ceil(max(wanted)), limits.NEW_TOKENS)


def _tokens_for_phrases(phrases: list[str]) -> int:
    return sum(_TOKENS_A_PHRASE + len(phrase.encode()) // 4 for phrase in phrases)


def _fewest_words(phrases: list[str]) -> int:
    return len(set(words(" ".join(map(as_compared, phrases)))))


def _check_decoding(spec: ConditionsSpec, condition: Condition, rules: Constraints, path: str) -> None:
    decoding = spec.decoding_of(condition)
    if decoding.num_beams > 1:
        raise refuse("decoding.num_beams", "beam search cannot keep to constraints. Remove one or the other.")
    if spec.task == "infill" or decoding.order != "forward":
        raise refuse(path[:-1], "do not go with infill, or with any order but forward. Remove them.")
    if (rules.min_words or 0) > decoding.max_new_tokens:
        fix = "Raise that, or leave it out."
        raise refuse(f"{path}min_words", f"is above max_new_tokens, {decoding.max_new_tokens}. {fix}")
    _check_phrases(rules.include, rules, decoding, f"{path}include")


def _check_phrases(phrases: list[str], rules: Constraints, decoding: Decoding, field: str) -> None:
    needed = _fewest_words(phrases)
    for name, most in (("max_words", rules.max_words), ("max_new_tokens", decoding.max_new_tokens)):
        if needed > (most or needed):
            raise refuse(field, f"has {needed} words, and {name} is {most}. Raise that, or include fewer.")
    for stop in decoding.stop:
        if phrase := next((each for each in phrases if stop in each), None):
            raise refuse(field, f"has {quoted(phrase)}, which holds the stop string {json.dumps(stop)}. Remove one.")


def _check_prompts(spec: ConditionsSpec, prompts: list[Prompt]) -> None:
    """Check each prompt's phrases under the strictest of its conditions. Under all, it would take too long."""
    rules = {each.name: spec.constraints_of(each) or Constraints() for each in spec.conditions}
    decodings = {each.name: spec.decoding_of(each) for each in spec.conditions}
    excluding: dict[str, set[str]] = {}
    for name, own in rules.items():
        for phrase in own.exclude:
            excluding.setdefault(as_compared(phrase), set()).add(name)

    def room(name: str) -> int:
        return min(rules[name].max_words or limits.NEW_TOKENS, decodings[name].max_new_tokens)

    strictest = min(rules, key=room)
    for at, prompt in enumerate(prompts):
        names, phrases = prompt.conditions, prompt.include
        if not phrases:
            continue
        for position, phrase in enumerate(phrases):
            if (found := excluding.get(as_compared(phrase))) and not (names and found.isdisjoint(names)):
                raise refuse(f"prompts[{at}].include[{position}]", "is in exclude too. Remove one.")
        name = min(names, key=room) if names else strictest
        _check_phrases([*rules[name].include, *phrases], rules[name], decodings[name], f"prompts[{at}].include")
