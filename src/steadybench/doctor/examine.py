"""All the checks, in order and within one time limit. A failure stops only those that depend on it."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from steadybench.doctor import equipment
from steadybench.doctor.cluster import Cluster, check_cluster, find_cluster, on_a_node
from steadybench.doctor.findings import FAILED, OK, UNCHECKED, WARNING, Background, Finding
from steadybench.doctor.host import check_folder, held_lock
from steadybench.doctor.trials import device_lanes, machine_visit
from steadybench.doctor.visits import Visit, make_visits
from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device, available_cores
from steadybench.measure.nvml import list_gpus
from steadybench.measure.suite import Json
from steadybench.models.engine_choices import AUTO
from steadybench.pipeline import found
from steadybench.pipeline.config import DEFAULT_FILE, load_config, parse_config
from steadybench.pipeline.registry import enabled_suites
from steadybench.plugin.kinds import Engine
from steadybench.toolchain.cards import Survey, survey

DEFAULT_TIMEOUT_S = 50.0
# Shares of the time limit.
ANSWER_SHARE, LOCK_SHARE = 0.4, 0.15
MIN_PATIENCE_S = 3.0
LOGIN_THREADS = 2  # a submit host is shared
_COMPILED_ENGINES, _COMPILED_SUITES = {"native", "torch-compile"}, {"sparse", "hat"}


@dataclass(frozen=True)
class Request:
    files: Sequence[Path] = ()
    assignments: Sequence[str] = ()
    devices: Sequence[str] = ()  # instead of the config's
    profile: str | None = None
    timeout_s: float = DEFAULT_TIMEOUT_S

    @property
    def config_arguments(self) -> list[str]:
        files = [word for path in self.files for word in ("--configfile", str(path))]
        return files + [word for entry in self.assignments for word in ("--config", entry)]


def _needs_compiler(config: Json, devices: Sequence[Device]) -> bool:
    on_cpu = any(device.kind == "cpu" for device in devices)
    engines = {"native" if name == AUTO and on_cpu else name for name in config["engines"]}
    return bool(engines & _COMPILED_ENGINES or (on_cpu and _COMPILED_SUITES & set(enabled_suites(config))))


def _chosen(names: Sequence[str], configured: Sequence[Device]) -> list[Device]:
    """A name that the config declares stands for that device."""
    declared = {device.name: device for device in configured}
    try:
        each = [
            [declared[name]] if name in declared else parse_config({"devices": name})["devices"]
            for name in names
        ]
    except BenchmarkError as error:
        raise BenchmarkError(f"--device: {str(error).removeprefix('`devices`: ')}") from error
    return list({device.name: device for devices in each for device in devices}.values())


class Examination:
    def __init__(self, request: Request) -> None:
        self._request, self._start = request, time.monotonic()
        self._answer_s = ANSWER_SHARE * request.timeout_s
        self._survey = Background(partial(survey, self._answer_s / 2))
        self._config: dict[str, Any] = parse_config({})
        self._cluster = Cluster()
        self._lanes: list[list[Visit]] = []

    def _bounded(self, check: str, work: Callable[[], Sequence[Finding]]) -> Sequence[Finding]:
        """For what may ask NVIDIA's driver from this process."""
        patience_s = max(MIN_PATIENCE_S, self._start + self._answer_s - time.monotonic())
        try:
            return Background(work).result(time.monotonic() + patience_s)
        except TimeoutError:
            return [
                Finding(check, FAILED, "the driver or the disk does not answer", equipment.BROKEN_DRIVER_FIX)
            ]

    def _machine(self) -> Survey:
        return self._survey.result(time.monotonic() + self._request.timeout_s)

    def _read_config(self) -> list[Finding]:
        request = self._request
        try:
            self._config = load_config(request.files, assignments=request.assignments)
        except BenchmarkError as error:
            return [Finding("config", FAILED, str(error), "Until it is mended, the defaults are checked.")]
        files = [*filter(Path.exists, [DEFAULT_FILE]), *request.files]
        names = ", ".join(device.name for device in self._config["devices"])
        return [Finding("config", OK, f"{', '.join(map(str, files)) or 'no file'}; devices: {names}")]

    def _passed_over(self, devices: Sequence[Device]) -> list[Finding]:
        if self._cluster.executor:
            said = found.unasked_gpus(devices)
        elif why := found.unseen_gpus(self._machine()):
            has_own = any(device.kind == "cuda" for device in devices)
            return [] if has_own else [Finding("gpu", WARNING, why, equipment.BROKEN_DRIVER_FIX)]
        else:
            said = found.idle_gpus(devices, found.BY_KEY)
        what, _, fix = (said or "").replace("This run", "a run", 1).partition(". ")
        return [Finding("gpu", WARNING, what, fix)] if said else []

    def _is_here(self, device: Device) -> bool:
        return device.kind != "cuda" or device.index < max(len(self._machine().cards), len(list_gpus()))

    def _look_at(self, device: Device) -> list[Finding]:
        """Also lines up the device's workers."""
        listed = list(equipment.engines_on(self._config, device))
        findings = [equipment.check_builds(device), *(each for each in listed if isinstance(each, Finding))]
        engines = [each for each in listed if isinstance(each, Engine)]
        if self._cluster.places(device, self._is_here(device)):
            if device.kind == "cpu":
                self._lanes += device_lanes(
                    replace(device, threads=min(LOGIN_THREADS, available_cores())), engines
                )
            return [*findings, on_a_node(self._cluster, device, self._request.config_arguments)]
        needed = [equipment.check_cores(device)]
        needed += equipment.check_driver(device, self._machine()) if device.kind == "cuda" else []
        lacks_runtime = device.kind == "tpu" and findings[0].status == FAILED
        if lacks_runtime or any(finding.status == FAILED for finding in needed):
            findings.append(Finding("products and timer", UNCHECKED, "an earlier check did not pass"))
        else:
            self._lanes += device_lanes(device, engines)
        return [*needed, *findings]

    def _in_workers(self, devices: Sequence[Device]) -> list[Finding]:
        """Under the machine's lock, since they would spoil another job's times."""
        timeout_s = self._request.timeout_s
        with (
            tempfile.TemporaryDirectory(prefix="steadybench-doctor-", ignore_cleanup_errors=True) as scratch,
            held_lock(time.monotonic() + LOCK_SHARE * timeout_s) as lock,
        ):
            first = [machine_visit(Path(scratch), _needs_compiler(self._config, devices))]
            lanes, put_off = ([first], self._lanes) if lock.status == WARNING else ([first, *self._lanes], [])
            findings = [lock, *make_visits(lanes, self._start + timeout_s, Path(scratch))]
        why = "it would disturb the job that holds the lock"
        return findings + [each for lane in put_off for visit in lane for each in visit.unchecked(why)]

    def findings(self) -> Iterator[Finding]:
        """Raises BenchmarkError only for a bad `devices` in the request."""
        request = self._request
        yield from self._bounded("config", self._read_config)
        try:
            self._cluster = find_cluster(request.profile)
        except BenchmarkError as error:
            yield Finding("profile", FAILED, str(error))
        configured = self._config["devices"]
        configured = found.for_scheduler(configured) if self._cluster.executor else configured
        devices = _chosen(request.devices, configured) or configured
        scheduler = Background(partial(check_cluster, self._cluster, devices, self._answer_s))
        yield check_folder()
        self._machine()
        if not request.devices:
            yield from self._bounded("gpu", partial(self._passed_over, devices))
        for device in devices:
            looked = self._bounded("driver", partial(self._look_at, device))
            yield from (replace(finding, device=device.name) for finding in looked)
        yield from self._in_workers(devices)
        try:
            yield from scheduler.result(time.monotonic() + self._answer_s)
        except TimeoutError:
            yield Finding("scheduler", FAILED, "its command hangs, and cannot be ended")
