import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_gpu_script_runs_through_on_a_cpu():
    script = Path(__file__).parents[1] / "benchmarks" / "gpu.py"
    command = [sys.executable, script, "--quick", "--device", "cpu"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    for start in ("parity in float32", "network, as predict runs it", "attention, FLASH", "pretrain", "finetune"):
        assert any(line.startswith(start) for line in lines), start
