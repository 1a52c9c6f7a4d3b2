"""A GPU's parity, determinism and speeds, on random weights and with no network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.speed.bench import TOPIC, Bench, Contender, Target, Timing, Work, print_table
from benchmarks.speed.methods import GENERATE, batched_generate, stock_model, with_a_head
from benchmarks.speed.random_models import save_random_model
from benchmarks.speed.service import run_job
from pplm.jobs.synthesize.rounds import Round, Share
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer, writer_task
from pplm.labelling.languages import task_language
from pplm.models.devices import choose_dtype
from pplm.models.memory import release_memory
from pplm.writers.local.prompted import PromptedWriter
from tests.support.processes import Processes

LARGE, SMALL = "random-qwen3-8b", "random-smollm2-360m"
TOKENS, SYNTHESIS_ROWS = 64, 1000
# By rows: the least speed against that of `generate`, unsteered and with a bag.
GOALS = {64: (5, 4), 512: (2.5, 2)}
PLAIN, BAG = "Unsteered", "Steered by a bag"
_PARITY_ROWS, _LENGTHS, _BATCHES = 16, 8, 4


def measure(bench: Bench) -> list[Target]:
    """The bench gives the device, the prompts and the rounds."""
    with _random(bench, LARGE) as large:
        targets = _speeds(large)
    del large
    release_memory(torch.device(bench.device))
    with _random(bench, SMALL) as small:
        targets.append(_parity(replace(_rows(small, _PARITY_ROWS), dtype="float32")))
        _show("A small model", small.take_turns({"Synthesis": _synthesis(small)}))
        _served(_rows(small, max(GOALS)))
    return targets


@contextmanager
def _random(bench: Bench, name: str) -> Iterator[Bench]:
    device = torch.device(bench.device)
    with TemporaryDirectory() as folder:
        with device:
            save_random_model(name, bench.prompts, choose_dtype("auto", device), Path(folder))
        release_memory(device)
        dtype = str(choose_dtype("auto", device)).removeprefix("torch.")
        yield replace(bench, model=folder, dtype=dtype, tokens=TOKENS)


def _rows(bench: Bench, count: int) -> Bench:
    return replace(bench, prompts=list(islice(cycle(bench.prompts), count)))


def _speeds(bench: Bench) -> list[Target]:
    bench, targets = with_a_head(_rows(bench, max(GOALS))), []
    model, tokenizer = stock_model(bench)
    for rows, (plain, bag) in GOALS.items():
        prompts = list(bench.prompts[:rows])
        contenders = {
            GENERATE: batched_generate(bench, model, tokenizer, prompts),
            PLAIN: bench.engine(prompts=prompts, batch_size=rows, steering={"strength": 0}),
            BAG: bench.engine(prompts=prompts, batch_size=rows),
        }
        timings = _show(f"{rows} rows", bench.take_turns(contenders))
        targets += [
            Target(f"{name}, {rows} rows, against `generate`", timings[name].rate / timings[GENERATE].rate, least)
            for name, least in ((PLAIN, plain), (BAG, bag))
        ]
    _show(f"Other jobs of {max(GOALS)} rows", bench.take_turns(_others(bench)))
    first, again = (_tokens(bench) for _ in range(2))
    return [*targets, Target("Steered texts that a seed repeats", _share_alike(first, again), 1)]


def _others(bench: Bench) -> dict[str, Contender]:
    def uneven(tokens: int) -> Work:
        lengths = [max(1, tokens * share // _LENGTHS) for share in range(1, _LENGTHS + 1)]
        conditions = [
            {"name": str(at), "attributes": [TOPIC], "decoding": {"max_new_tokens": length}}
            for at, length in enumerate(lengths)
        ]
        prompts = list(bench.prompts[: max(1, 2 * len(bench.prompts) // _LENGTHS)])
        return bench.run(bench.spec(tokens, prompts=prompts, conditions=conditions, decoding={}))

    once: dict[str, Any] = {"steering": {"strength": 0}, "selection": {"max_attempts": 1}}
    return {
        BAG: bench.engine(),
        "Steered by a head": bench.engine({"name": "random", "label": "negative"}),
        "Steered, of uneven length": uneven,
        "With a word to include": bench.engine(constraints={"include": ["orbit"]}, **once),
        "With a regex": bench.engine(constraints={"regex": "[a-z ]+"}, **once),
    }


def _parity(bench: Bench) -> Target:
    """Greedy texts in float32, against those of transformers."""
    model, tokenizer = stock_model(bench)
    inputs = tokenizer.pad({"input_ids": list(map(bench.backbone.context, bench.prompts))}, return_tensors="pt")
    lengths = {"max_new_tokens": TOKENS, "min_new_tokens": TOKENS}
    expected = model.generate(**inputs.to(model.device), do_sample=False, pad_token_id=0, **lengths)[:, -TOKENS:]
    decoding = {**lengths, "greedy": True, "repetition_penalty": 1, "no_repeat_ngram_size": 0}
    own = _tokens(bench, steering={"strength": 0}, decoding=decoding)
    # Random weights give near ties, which rounding may decide.
    return Target("Greedy texts that are transformers'", _share_alike(own, expected.tolist()), 0.8)


def _synthesis(bench: Bench) -> Contender:
    """One batch of drafts, from their prompts to their filters."""
    spec = SynthesizeSpec(
        about="a news story", labels={"space": "space", "military": "war"}, per_label=SYNTHESIS_ROWS, seed=0
    )
    writer, made = PromptedWriter(bench.backbone, writer_task(spec)), list[int]()
    write = writer.write

    def counted(*arguments: Any) -> Any:
        drafts, warnings = write(*arguments)
        made.extend(len(each.token_ids) for each in drafts)
        return drafts, warnings

    vars(writer)["write"] = counted
    synthesizer = Synthesizer(writer, spec, task_language(spec), bench.backbone.device)
    read, _ = synthesizer.read(lambda: None)
    synthesizer.study(read, synthesizer.prepare(read, SYNTHESIS_ROWS, lambda: None))
    chunk = dict.fromkeys(spec.labels, Share(0, list(range(SYNTHESIS_ROWS // len(spec.labels)))))
    first = Round(chunks=[chunk], earlier={label: [] for label in spec.labels})

    def draw(_: int) -> Work:
        made.clear()
        synthesizer.write(first, 0, SYNTHESIS_ROWS, lambda: None)
        return Work(sum(made))

    return draw


def _served(bench: Bench) -> None:
    settings = bench.settings()
    with TemporaryDirectory() as home, Processes(Path(home), show_logs=False, PPLM_HOME=home, **settings) as processes:
        _, http = processes.start_server("serve")

        def served(tokens: int) -> Work:
            run_job(http, bench.spec(tokens, samples_per_prompt=_BATCHES))
            return Work(_BATCHES * len(bench.prompts) * tokens)

        timings = bench.take_turns({BAG: bench.engine(samples_per_prompt=_BATCHES), "Through `pplm serve`": served})
    _show("A small model", timings)


def _tokens(bench: Bench, **changes: Any) -> list[list[int]]:
    generation = bench.generation(bench.spec(TOKENS, **changes))
    plan = generation.plan()
    samples = (each for chunk in plan.chunks for each in generation.run(chunk, plan.batch_size).samples)
    return [each.token_ids for each in sorted(samples, key=lambda each: each.index)]


def _share_alike(texts: Sequence[list[int]], others: Sequence[list[int]]) -> float:
    return sum(one == other for one, other in zip(texts, others, strict=True)) / len(texts)


def _show(title: str, timings: dict[str, Timing]) -> dict[str, Timing]:
    first = next(iter(timings.values())).rate
    print(f"\n{title}\n")
    print_table(timings, {"Speed ÷ the first's": lambda own: own / first})
    return timings
