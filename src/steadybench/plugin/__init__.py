"""What a package needs to add a suite, an engine, a checkpoint format or a sparse back end."""

from steadybench.errors import Unsupported
from steadybench.files.settings import Setting, boolean, choice, integer, list_of, positive_number, text
from steadybench.measure.devices import Device
from steadybench.measure.suite import CaseMaker, Point, Subject
from steadybench.plugin.kinds import (
    Backend,
    Conversion,
    Derived,
    Engine,
    Format,
    PlanContext,
    Source,
    Suite,
    Target,
)
from steadybench.plugin.model import Call, Model, engine_builder

__all__ = [
    "Backend",
    "Call",
    "CaseMaker",
    "Conversion",
    "Derived",
    "Device",
    "Engine",
    "Format",
    "Model",
    "PlanContext",
    "Point",
    "Setting",
    "Source",
    "Subject",
    "Suite",
    "Target",
    "Unsupported",
    "boolean",
    "choice",
    "engine_builder",
    "integer",
    "list_of",
    "positive_number",
    "text",
]
