"""Run one benchmark. The last line of output is JSON, where `ratio` is the baseline's time over ours.

`all` runs each timing in a process of its own. Names that end in `_scores` measure results, not time, and are left out.
"""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import glaucofed_common  # noqa: F401  (switches telemetry off)

# A module whose name is a keyword ends in an underscore.
MODULES = {
    path.stem.rstrip("_"): path.stem
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
    if "\ndef run(" in path.read_text()
}

if sys.argv[1:] == ["all"]:
    timings = [name for name in MODULES if not name.endswith("_scores")]
    failed = [name for name in timings if subprocess.call([sys.executable, "-m", "benchmarks", name])]
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)
if len(sys.argv) < 2 or sys.argv[1] not in MODULES:
    print(f"usage: python -m benchmarks NAME, with NAME one of: all {' '.join(MODULES)}", file=sys.stderr)
    sys.exit(2)
name, *arguments = sys.argv[1:]
print(json.dumps({"name": name, **importlib.import_module(f"benchmarks.{MODULES[name]}").run(*arguments)}))
