"""Time the functions of a HAT package, with hatlib's flags and CSV. This runs the package's code."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadybench.errors import BenchmarkError
from steadybench.files.numbers import split_list
from steadybench.files.settings import boolean, integer, parse_section, positive_number
from steadybench.hat.settings import SECTION
from steadybench.runner.command import add_records_argument

if TYPE_CHECKING:
    from steadybench.hat.standalone import Result

# hatlib's flags, and the keys of the config's `hat` section that they stand for.
HATLIB_FLAGS = {
    "batch_size": "min_batches",
    "min_timing_iterations": "min_calls",
    "min_time_in_sec": "min_time_s",
    "input_sets_minimum_size_MB": "input_sets_mb",
}


def _checked(parse: Any) -> Any:
    def check(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return check


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    return name, value


def _tied(text: str) -> tuple[str, str]:
    """As `M=N=K=64,128`."""
    _assignment(text)
    name, _, value = text.rpartition("=")
    return name, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("hat_path", type=Path, help="the .hat file")
    for flag, default, meaning in (
        ("batch_size", 10, "least number of batches (default: 10)"),
        ("min_timing_iterations", 100, "least calls in a batch (default: 100)"),
        ("min_time_in_sec", 30, "least timed seconds for each function (default: 30)"),
        (
            "input_sets_minimum_size_MB",
            None,
            "MiB of inputs to rotate through (default: twice the cache, or 50)",
        ),
    ):
        add(
            f"--{flag}",
            type=_checked(SECTION[HATLIB_FLAGS[flag]].parse),
            default=default,
            metavar="N",
            help=meaning,
        )
    add(
        "--results_file",
        type=Path,
        default="results.csv",
        help="appended to, in seconds (default: results.csv)",
    )
    add("--store_in_hat", action="store_true", help="write each mean into the .hat file")
    add("--functions", nargs="+", metavar="NAME", help="exact names or globs (default: all)")
    add("--time_in_ms", action="store_true", help="print milliseconds; files keep seconds")
    add("--verbose", nargs="?", const=True, default=False, type=_checked(boolean), help="describe each run")
    add("--cpp", action="store_true", help="accepted for hatlib; the loop is always native if it can be")
    add("--working_dir", help="accepted for hatlib; builds go to steadybench's cache")
    add(
        "--gpu_id", "--device_id", type=_checked(integer(0, 9999)), default=0, help="the GPU for CUDA kernels"
    )
    add("--timeout_s", type=_checked(positive_number), help="for one function (default: 600 + 10 x the time)")
    pairs: dict[str, Any] = {"nargs": "+", "action": "extend", "type": _assignment, "default": []}
    about = "runtime sizes and other single values; M=N=K=64,128 varies them together, as does K=2*M"
    add("--sizes", metavar="NAME=N[,N]", help=about, nargs="+", action="extend", type=_tied, default=[])
    add("--references", metavar="FUNCTION=FILE.py:NAME", help="check against a NumPy version", **pairs)
    add("--inputs", metavar="FUNCTION=FILE.npz", help="arrays to use in place of random ones", **pairs)
    add("--ranges", metavar="NAME=LOW,HIGH", help="of an array's random values", **pairs)
    for key in ("default_size", "tolerance", "deallocator", "check_target"):
        add(f"--{key}", help=SECTION[key].help)
    add_records_argument(parser)


def _section(args: argparse.Namespace) -> dict[str, Any]:
    given = {key: value for key, value in vars(args).items() if key in SECTION}
    given |= {key: getattr(args, flag) for flag, key in HATLIB_FLAGS.items()}
    given |= {key: dict(getattr(args, key)) for key in ("references", "inputs")}
    given["sizes"] = {name: split_list(values) for name, values in args.sizes}
    given["ranges"] = {name: split_list(bounds) for name, bounds in args.ranges}
    return parse_section(given, SECTION, "--")


def main(args: argparse.Namespace) -> int:
    from steadybench.hat.package import load_package
    from steadybench.hat.results_file import ResultsFile
    from steadybench.hat.standalone import measure
    from steadybench.hat.store import require_storable, store_means

    package, section = load_package(args.hat_path.resolve()), _section(args)
    if not package.names:
        raise BenchmarkError(f"{args.hat_path}: describes no functions, so there is nothing to time.")
    if args.store_in_hat:
        require_storable(package.path, section["sizes"])
    measured = measure(package, section, args.gpu_id, args.timeout_s, args.verbose, args.records)
    table, results = ResultsFile(args.results_file, args.hat_path), []
    for result in measured:
        table.add(result)  # at once, so that an interrupt loses nothing
        results.append(result)
        print(_describe(result.in_milliseconds() if args.time_in_ms else result), flush=True)
    if args.store_in_hat:
        store_means(package.path, {r.function_name: r.mean for r in results if r.mean is not None})
    print(f"Results are in {table.path}, and with sizes and notes in {table.details}.")
    statuses = {result.status for result in results} - {"skipped"}
    if not statuses:
        print("No function could be timed here.", file=sys.stderr)
    return 0 if statuses == {"ok"} else 1


def _describe(result: "Result") -> str:
    from steadybench.hat.statistics import NAMES

    lines = [f"{result.function_name} {result.sizes}".strip() + f": {result.status}"]
    if result.status == "ok":
        lines[0] += f", timer {result.timer}" + ", checked" * result.checked
        lines += [f"  {name:<20}{result[name]:.6g} {result.unit}" for name in NAMES if result[name] > 0]
    return "\n".join([*lines, f"  {result.note}"] if result.note else lines)
