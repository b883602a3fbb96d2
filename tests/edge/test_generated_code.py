import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def generated(root):
    return {path.name: path.read_text() for path in (root / "glaucofed_common/proto").glob("*_pb2*")}


def test_the_committed_protobuf_code_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "proto/generate.py", tmp_path], check=True)
    assert "device_pb2.py" in generated(tmp_path)
    assert generated(tmp_path) == generated(ROOT / "common"), "run `python proto/generate.py`"
