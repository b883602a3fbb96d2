"""Generate the Python code for every .proto file here: `python proto/generate.py [FOLDER]`."""

import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
PACKAGE = "glaucofed_common/proto"


def generate(root: Path) -> None:
    """Write the modules under `root`/PACKAGE. Only a file with a service gets a gRPC module."""
    plugin = Path(sysconfig.get_path("scripts"), "protoc-gen-mypy")
    with tempfile.TemporaryDirectory() as include:
        # protoc names a module after the path of its source, so the sources appear under the package's path.
        link = Path(include, PACKAGE)
        link.parent.mkdir()
        link.symlink_to(SOURCES)
        for source in sorted(SOURCES.glob("*.proto")):
            outputs = ["python", "mypy"]
            if re.search(r"^service ", source.read_text(), re.MULTILINE):
                outputs.append("grpc_python")
            command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{include}", f"--plugin=protoc-gen-mypy={plugin}"]
            command += [f"--{output}_out={root}" for output in outputs]
            subprocess.run([*command, f"{PACKAGE}/{source.name}"], check=True)


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else SOURCES.parent / "common")
