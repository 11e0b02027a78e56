"""Starting the ranks of a job on loopback, and collecting their samples."""

import json
import os
import socket
import subprocess
import sys
from statistics import median_high

from ..harness import Options

Times = dict[str, float]


def free_port() -> int:
    """Return a port of 127.0.0.1 that nothing listens on."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(module: str, size: int, options: Options) -> tuple[Times, Times, dict[str, int]]:
    """Run the ranks, and return by name the best elapsed and CPU time, and the median count."""
    folder = options.scratch / f"{module}-{size}"
    folder.mkdir()
    address = f"127.0.0.1:{free_port()}"
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env["JAX_PLATFORMS"] = "cpu"
    command = [sys.executable, "-m", f"benchmarks.sharded.{module}", folder, address]
    ranks = [
        subprocess.Popen(
            [*command, *map(str, (rank, size, options.turns))], env=env, stdout=subprocess.PIPE
        )
        for rank in range(size)
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        raise RuntimeError(f"a rank of {module} failed")
    reports = [json.loads(output.splitlines()[-1]) for output in outputs]
    elapsed, cpu, counts = {}, {}, {}
    for name in reports[0]:
        turns = list(zip(*(report[name] for report in reports), strict=True))
        elapsed[name] = min(max(sample[0] for sample in turn) for turn in turns)
        cpu[name] = min(sum(sample[1] for sample in turn) for turn in turns)
        counts[name] = median_high(max(sample[2] for sample in turn) for turn in turns)
    return elapsed, cpu, counts
