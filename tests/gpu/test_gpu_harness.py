"""The timers, the memory figures and the guards, on loads that are known. On a CPU no figure is held to anything."""

import pytest
from known_loads import LARGE_MB, SMALL_MB, SPIN_MS

pytestmark = pytest.mark.gpu
FRAMEWORKS = ("jax", "torch")
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


@pytest.fixture(scope="module")
def timed(measure, cases_file):
    """The rows of those loads by framework and name. A framework's are from one worker, in that order."""

    def rows(*names, frameworks=FRAMEWORKS, **settings):
        files = [cases_file(framework, *names) for framework in frameworks]
        return {
            (row["group"], row["case"]): row for row in measure("cases", cases={"files": files}, **settings)
        }

    return rows


@pytest.fixture(scope="module")
def warm(timed):
    return timed("spin", "product", "large", "small", "tiny", "chase", "numpy", energy=["cases"])


def ok(row):
    assert row["status"] == "ok", row.get("note")
    return row


@each_framework
def test_both_timers_read_a_kernel_of_known_length(warm, framework, on_gpu):
    row = ok(warm[framework, "spin"])
    assert row["median_ms"] >= 0.97 * SPIN_MS
    if on_gpu:
        assert row["timed_as"] == "latency"
        assert row["median_ms"] == pytest.approx(SPIN_MS, abs=0.2)
        assert row["queued_ms"] == pytest.approx(SPIN_MS, abs=0.06)


@each_framework
def test_the_timers_wait_for_the_frameworks_own_work(warm, framework, on_gpu):
    row = ok(warm[framework, "product"])
    assert row["fetched_ms"] > 0
    if on_gpu:  # the clocks of a card at its power limit move
        assert row["median_ms"] == pytest.approx(row["fetched_ms"], rel=0.25)
        assert row.get("queued_ms", row["median_ms"]) == pytest.approx(row["fetched_ms"], rel=0.25)


def test_the_frameworks_agree_on_one_product(warm, on_gpu):
    jax_ms, torch_ms = (ok(warm[framework, "product"])["median_ms"] for framework in FRAMEWORKS)
    assert not on_gpu or jax_ms == pytest.approx(torch_ms, rel=0.3)


@each_framework
def test_tiny_calls_are_quicker_queued(warm, framework, on_gpu):
    row = ok(warm[framework, "tiny"])
    assert row["queued_ms"] < row["median_ms"] < 1 if on_gpu else "queued_ms" not in row


@each_framework
def test_a_peak_is_the_points_own(warm, framework, on_gpu):
    """An input and an output. Before the small one come the probes, a product, the large one and its own check."""
    for name, megabytes in (("large", LARGE_MB), ("small", SMALL_MB)):
        peak_mb = ok(warm[framework, name])["peak_memory_mb"]
        # XLA hands out a whole free block if that is under twice what was asked for, and wastes under 128 MiB.
        assert not on_gpu or 2 * megabytes <= peak_mb <= 2 * (megabytes + min(megabytes, 135)) + 1


def test_energy_is_a_plausible_power(warm, on_gpu):
    row = ok(warm["torch", "product"])
    if "energy_j" not in row:
        pytest.skip("this device counts no energy")
    assert 10 < row["energy_j"] / row["median_ms"] * 1000 < 2000


@each_framework
def test_a_numpy_case_is_refused(warm, framework, on_gpu):
    assert warm[framework, "numpy"]["status"] == ("skipped" if on_gpu else "ok")


def test_a_cold_l2_slows_loads_and_nothing_else(warm, timed, on_gpu):
    cold = timed("chase", "spin", "small", cold_l2=True)
    for framework in FRAMEWORKS:
        chase, spin, small = (ok(cold[framework, name]) for name in ("chase", "spin", "small"))
        assert chase["cold_l2"] == on_gpu and "queued_ms" not in chase
        if on_gpu:
            assert chase["median_ms"] > 1.15 * ok(warm[framework, "chase"])["median_ms"]
            assert spin["median_ms"] == pytest.approx(warm[framework, "spin"]["median_ms"], abs=0.05)
            assert small["peak_memory_mb"] <= 4 * SMALL_MB + 1


@pytest.mark.parametrize(("framework", "fault"), [("jax", "fault"), ("torch", "assertion")])
def test_the_point_after_a_dead_context_is_measured(timed, framework, fault, on_gpu):
    rows = timed(fault, "tiny", frameworks=[framework], energy=[])
    assert not on_gpu or rows[framework, fault]["status"] == "crashed"
    ok(rows[framework, "tiny"])
