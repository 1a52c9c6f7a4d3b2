"""Measures speed or memory, and fails if a target is missed."""

import argparse
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import data
from benchmarks.speed import constraints, gpu, memory, methods, mixed, peer, requests, service
from benchmarks.speed.bench import Bench
from benchmarks.speed.random_models import CONFIGURATIONS, save_random_model
from pplm.models.devices import choose_device, choose_dtype, device_name
from pplm.models.memory import tune_process
from pplm.spec.known_models import full_name

_PREFIXES = "pplm_prefixes.json"
_EXAMPLE_PROMPTS = Path(__file__).parents[2] / "examples/prompts.txt"
_PARTS = {
    "methods": methods.measure,
    "gpu": gpu.measure,
    "peer": peer.measure,
    "mixed": mixed.measure,
    "constraints": constraints.measure,
    "requests": requests.measure,
    "memory": memory.measure,
    "int8-memory": memory.measure_int8,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("part", nargs="?", default="methods", choices=[*_PARTS, "service"])
    parser.add_argument("--model", default="gpt2", help=f"a name or a folder, or {' or '.join(CONFIGURATIONS)}")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16", "int8"])
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--samples", type=int, default=2000, help="of the service's job")
    parser.add_argument("--prompts", type=Path, help="a text file, one a line (default: the PPLM paper's prefixes)")
    data.add_option(parser)
    options = parser.parse_args(arguments)
    tune_process()
    if options.part == "gpu":
        options.prompts = options.prompts or _EXAMPLE_PROMPTS
    if options.prompts:
        if not options.prompts.is_file():
            parser.error(f"--prompts: there is no file {options.prompts}")
        texts = options.prompts.read_text().splitlines()
    else:
        data.require(options.data, _PREFIXES, advice="Or use other prompts: --prompts examples/prompts.txt.")
        texts = data.read_json(options.data, _PREFIXES)["topic"]
    prompts, device = list(islice(cycle(texts), options.rows)), choose_device(options.device)
    print(f"{device_name(device)}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    if options.part != "gpu":  # which has models and sizes of its own
        print(f"{options.model}, {options.dtype}, batches of {options.rows} rows, {options.tokens} new tokens\n")

    with TemporaryDirectory() as folder:
        if options.model in CONFIGURATIONS:
            save_random_model(options.model, prompts, choose_dtype(options.dtype), Path(folder))
        model = folder if options.model in CONFIGURATIONS else full_name(options.model)
        bench = Bench(model, str(device), options.dtype, prompts, options.tokens, options.rounds)
        targets = _PARTS[options.part](bench) if options.part in _PARTS else service.measure(bench, options.samples)
    print("", *targets, sep="\n")
    return int(not all(target.is_met for target in targets))


if __name__ == "__main__":
    raise SystemExit(main())
