"""What a worker ran on and with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Hardware:
    cpu: str | None = None
    threads: int | None = None
    accelerator: str | None = None

    @property
    def label(self) -> str:
        """Rounds are pooled only if this is equal."""
        host = f"{self.cpu}, {self.threads} thread{'' if self.threads == 1 else 's'}"
        return f"{self.accelerator} on {host}" if self.accelerator else host


@dataclass
class Environment:
    """What one worker ran on and with. A job that failed early knows only a part of it."""

    hardware: Hardware | None = None
    gpu: Mapping[str, Any] | None = None
    host: str | None = None
    platform: str | None = None
    cores: int | None = None
    memory_mb: int | None = None
    load_average: float | None = None
    python: str | None = None
    libraries: Mapping[str, Any] = field(default_factory=dict)
    variables: Mapping[str, Any] = field(default_factory=dict)
