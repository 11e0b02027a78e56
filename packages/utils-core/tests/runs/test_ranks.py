"""Several ranks, and their faults. The scenarios are in forked_ranks.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCENARIOS = [
    "shares",
    "differences",
    "disagreements",
    "silent_ranks",
    "no_memory",
    "full_disk",
    "damage",
    "kills",
]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the ranks are forked")
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario, tmp_path):
    script = Path(__file__).with_name("forked_ranks.py")
    command = [sys.executable, script, scenario, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
