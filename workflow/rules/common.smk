# The config is checked here, before any rule exists. All logic lives in steadybench.pipeline.
import sys
from pathlib import Path

source = Path(str(workflow.current_basedir)).parents[1] / "src"
if source.is_dir():
    sys.path.insert(0, str(source))

from steadybench.pipeline.config import PLOT_FORMATS
from steadybench.pipeline.dag import Dag, marker
from steadybench.pipeline.registry import CONVERT, LOAD, PLOTS, SUITES, TABLES
from steadybench.runner.supervisor import ATTEMPTS

dag = Dag(workflow, config)


resource_scopes:
    machine="local",
