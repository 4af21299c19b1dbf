"""`python -P launch.py MODULE [ARGUMENT...]` runs MODULE's `main` from this very copy of steadybench.

It works under any interpreter, and unlike PYTHONPATH it exposes no package that is installed beside this one.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("steadybench", Path(__file__).with_name("__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules["steadybench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["steadybench"])
    sys.exit(importlib.import_module(sys.argv.pop(1)).main())
