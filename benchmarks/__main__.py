"""Run one benchmark. The last line of output is JSON, where `ratio` is the baseline's time over ours."""

import importlib
import json
import sys
from pathlib import Path

import glaucofed_common  # noqa: F401  (switches telemetry off)

# A module whose name is a keyword ends in an underscore.
MODULES = {
    path.stem.rstrip("_"): path.stem
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
    if "\ndef run(" in path.read_text()
}

if len(sys.argv) < 2 or sys.argv[1] not in MODULES:
    print(f"usage: python -m benchmarks NAME, with NAME one of: {' '.join(MODULES)}", file=sys.stderr)
    sys.exit(2)
name, *arguments = sys.argv[1:]
print(json.dumps({"name": name, **importlib.import_module(f"benchmarks.{MODULES[name]}").run(*arguments)}))
