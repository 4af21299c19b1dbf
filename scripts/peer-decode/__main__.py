"""Time our engines against transformers and llama.cpp, and print the table of docs/reference/engines.md.

    python scripts/peer-decode                      # every case, 3 rounds
    python scripts/peer-decode --cases b1-64 tiny --rounds 1 --results peers.jsonl

Each tool lives in a process of its own. They take turns in random order, so a ratio compares
readings taken within seconds of each other. Every tool's logits are checked against those of
transformers first. llama.cpp needs `pip install gguf llama-cpp-python==0.3.23`, which compiles it
for this CPU; without it, its column stays empty.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import peer_tools
from peer_tools import CASES, TINY_CONFIG, TOOLS, Case

from steadybench.errors import BenchmarkError, WrongOutput
from steadybench.measure.devices import Device, bound_environment
from steadybench.measure.lock import machine_lock
from steadybench.models import costs
from steadybench.models.checkpoint import open_source
from steadybench.models.readers.formats import read_model
from steadybench.plugin.logits import require_agreement

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
PAUSE_S = 0.04  # the last tool's threads spin for a while
LLAMA_TOOLS = ("llama.cpp", "llama.cpp-fa")
# llama.cpp rounds its cache to float16, and so does native-bf16 to bfloat16.
TOLERANCES = {"xla": 1e-3, "native": 1e-3, "native-bf16": 0.15, "llama.cpp": 0.05, "llama.cpp-fa": 0.05}


class Process:
    def __init__(self, tool: str, scratch: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self.tool = tool
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=peer_tools.serve, args=(tool, scratch, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def reply(self) -> Any:
        try:
            return self.pipe.recv()
        except EOFError:
            raise BenchmarkError(f"{self.tool} failed; its error is above.") from None


def measure(
    case: Case, folder: Path, processes: list[Process], args: argparse.Namespace
) -> dict[str, list[float]]:
    """Each tool's reading in each turn: seconds a call, or for `limits`, see `peer_tools`."""
    contexts = sorted({CASES[name].context for name in args.cases if CASES[name].tiny == case.tiny})
    for process in processes:
        process.pipe.send(("prepare", case, folder, contexts))
    logits = {process.tool: process.reply() for process in processes}
    for tool in logits.keys() & TOLERANCES.keys():
        require_agreement(logits[tool], logits["transformers"], TOLERANCES[tool], f"{tool} and transformers")
    readings: dict[str, list[float]] = {process.tool: [] for process in processes}
    for _ in range(args.turns):
        for process in random.sample(processes, len(processes)):
            time.sleep(PAUSE_S)
            process.pipe.send(("turn",))
            readings[process.tool].append(process.reply())
    return readings


def run_round(args: argparse.Namespace, folders: dict[bool, Path], scratch: Path) -> list[dict[str, Any]]:
    processes = [Process(tool, scratch) for tool in dict.fromkeys(["transformers", *args.tools])]
    results = []
    for name in args.cases:
        print(name, file=sys.stderr, flush=True)
        case = CASES[name]
        folder = folders[case.tiny]
        model = read_model(open_source(folder)).architecture
        work = costs.decode_work(model, "float32", case.batch_size, case.context)
        if case.prefill:
            work = costs.prefill_work(model, "float32", case.context)
        results.append({"case": name, "work": work, "readings": measure(case, folder, processes, args)})
        if args.results:
            with args.results.open("a") as file:
                print(json.dumps(results[-1]), file=file)
    for process in processes:
        process.pipe.close()
        process.process.join()
    return results


def seconds(result: dict[str, Any], tool: str) -> list[float] | None:
    readings, work = result["readings"], result["work"]
    if tool == "limits" and CASES[result["case"]].tiny:  # it fits in a cache, so memory is not its limit
        return None
    if tool == "limits" and tool in readings:  # the roofline: whichever of memory and arithmetic is slower
        return [max(work["bytes"] / bandwidth, work["flops"] / flops) for bandwidth, flops in readings[tool]]
    if tool == "llama.cpp":  # with or without its flash attention, whichever is faster
        return min((readings[name] for name in LLAMA_TOOLS if name in readings), key=median, default=None)
    return readings.get(tool)


def speed_up(rounds: list[dict[str, Any]], ours: str, other: str, form: str = "{:.2f}") -> str:
    """The median over rounds of the median over turns, with the range of the rounds."""
    pairs = [(seconds(result, ours), seconds(result, other)) for result in rounds]
    ratios = [median(b / a for a, b in zip(*pair, strict=True)) for pair in pairs if all(pair)]
    if not ratios:
        return ""
    spread = f" ({form.format(min(ratios))} to {form.format(max(ratios))})" if len(ratios) > 1 else ""
    return form.format(median(ratios)) + spread


def milliseconds(rounds: list[dict[str, Any]], tool: str) -> str:
    medians = [median(times) for result in rounds if (times := seconds(result, tool))]
    return f"{float(f'{median(medians) * 1e3:.3g}'):g}" if medians else ""


def print_tables(results: list[dict[str, Any]]) -> None:
    by_case = {name: [result for result in results if result["case"] == name] for name in CASES}
    by_case = {name: rounds for name, rounds in by_case.items() if rounds}
    ratios = {
        "xla / transformers": ("xla", "transformers"),
        "native / transformers": ("native", "transformers"),
        "native / llama.cpp": ("native", "llama.cpp"),
        "native bfloat16 / float32": ("native-bf16", "native"),
        "native, share of the limit": ("native", "limits", "{:.0%}"),
    }
    timed = ("transformers", "llama.cpp", "xla", "native", "native-bf16", "limits")
    print_table(
        ratios, {name: [speed_up(r, *pair) for pair in ratios.values()] for name, r in by_case.items()}
    )
    print_table(
        [f"{tool}, ms" for tool in timed],
        {name: [milliseconds(rounds, tool) for tool in timed] for name, rounds in by_case.items()},
    )


def print_table(header: Any, rows: dict[str, list[str]]) -> None:
    lines = [["Case", *header], ["---"] * (len(header) + 1)]
    lines += [[CASES[name].title, *cells] for name, cells in rows.items()]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--tools", nargs="+", choices=TOOLS, default=list(TOOLS), help="transformers always runs"
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="sets of fresh processes; 0 only prints --results"
    )
    parser.add_argument("--turns", type=int, default=5, help="readings of each tool in a round")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--results", type=Path, help="add the readings to this file, and report all that it holds"
    )
    args = parser.parse_args()
    if not all(map(importlib.util.find_spec, ("llama_cpp", "gguf"))):
        print("llama.cpp is left out: pip install gguf llama-cpp-python==0.3.23", file=sys.stderr)
        args.tools = [tool for tool in args.tools if tool not in LLAMA_TOOLS]
    results = []
    if args.results and args.results.exists():
        results = list(map(json.loads, args.results.read_text().splitlines()))
    if args.rounds:
        os.environ.update(bound_environment(Device(threads=args.threads), os.environ))
        with tempfile.TemporaryDirectory() as name, machine_lock(timed=True):
            scratch = Path(name)
            folders = {False: open_source(MODEL).config_path.parent, True: scratch / "tiny"}
            peer_tools.save_random_llama(TINY_CONFIG, folders[True])
            if set(LLAMA_TOOLS) & set(args.tools):
                from peer_llama import write_gguf

                for folder in {folders[CASES[case].tiny] for case in args.cases}:
                    write_gguf(folder, scratch)
            for _ in range(args.rounds):
                results += run_round(args, folders, scratch)
    print_tables(results)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, WrongOutput) as error:
        sys.exit(str(error))
