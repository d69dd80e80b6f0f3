"""The suite itself records, replays and fuzzes these four, in tests/conformance."""

import subprocess
import sys
from pathlib import Path


def test_the_defects_show_with_no_harness():
    subprocess.run([sys.executable, Path(__file__).with_name("defects.py")], check=True)
