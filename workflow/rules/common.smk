# The config is checked here, before any rule exists. All logic lives in steadybench.pipeline.
import sys
from pathlib import Path

source = Path(str(workflow.current_basedir)).parents[1] / "src"
if source.is_dir():
    sys.path.insert(0, str(source))

from steadybench.pipeline.config import PLOT_FORMATS
from steadybench.pipeline.dag import Dag, marker
from steadybench.pipeline.registry import LOAD, PLOTS, SUITES, TABLES
from steadybench.pipeline.supervisor import ATTEMPTS

dag = Dag(workflow, config)

# A timed job takes the whole machine and any other job a thousandth of it, whatever --cores says.
WHOLE_MACHINE = 1000
workflow.register_resource("machine", WHOLE_MACHINE)


resource_scopes:
    machine="local",
