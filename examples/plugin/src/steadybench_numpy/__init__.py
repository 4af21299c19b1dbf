"""What the entry points offer. Every run imports this module, so it only names the heavy code."""

from steadybench.plugin import Derived, Engine, Point, Setting, Subject, Suite, choice, integer, list_of

KINDS = ["quicksort", "stable"]


def subjects(context, device):
    section = context.config["sorting"]
    outcome = None if device.kind == "cpu" else ("skipped", "NumPy runs only on a CPU")
    grid = [{"kind": kind, "size": size} for kind in section["kinds"] for size in section["sizes"]]
    points = tuple(Point("sort", params, columns=params, outcome=outcome) for params in grid)
    return [Subject("sorting", "numpy", "steadybench_numpy.sorting:build", points, libraries=("numpy",))]


SORTING = Suite(
    "sorting",
    subjects,
    section={
        "kinds": Setting(KINDS, list_of(choice(*KINDS)), "the algorithms of np.sort"),
        "sizes": Setting([1000, 1_000_000], list_of(integer(1, 10**8)), "array lengths"),
    },
    columns=("kind", "size", "elements_per_s"),
    parameters=("kind", "size"),
    plots=(Derived("sorting", "steadybench_numpy.plots:throughput"),),
)

NUMPY = Engine(
    "numpy", "steadybench_numpy.llama:build", libraries=("numpy",), formats=("huggingface",), devices=("cpu",)
)
