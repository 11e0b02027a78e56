"""Import and first use, each in a new interpreter."""

import subprocess
import sys
from collections.abc import Iterator

from ..harness import Figure, Options, compare, job

_PROBE = """
import contextlib, io, time, typing
{before}
with contextlib.redirect_stdout(io.StringIO()) as printed:
    start = time.process_time()
    from {module} import {name}
    result = {use}
    seconds = time.process_time() - start
print(seconds, repr((result, printed.getvalue())))
"""

_CASES = [  # name, first use, loaded beforehand, ours, the original
    ("hms", "hms(61)", "", "core", "returnn.util.basic"),
    ("NumbersDict", "NumbersDict({'a': 1}) + 1", "", "core", "returnn.util.basic"),
    ("seed_all", "seed_all.__name__", "torch", "torch", "olmo_core.utils"),
    ("pp", "pp('x', numpy.ones(2, 'f'))", "numpy", "jax", "nerva_jax.utilities"),
    ("sum_to", "sum_to(numpy.ones((4, 3)), (3,))", "numpy", "autograd", "syna.utils.util"),
]


@job
def imports(options: Options) -> Iterator[Figure]:
    """Time from the import line to the first result."""
    for name, use, loaded, face, original in _CASES:
        modules = (f"utilspace.{face}", original)
        turns = [
            [_probe(module, name, use, loaded) for module in modules]
            for _ in range(min(options.turns, 4))
        ]
        (ours, result), (theirs, expected) = map(min, zip(*turns, strict=True))
        if result != expected:
            raise RuntimeError(f"{name}: we give {result}, but {original} gives {expected}")
        workload = f"Import and first use of {name}"
        if loaded:
            workload += f", beyond {loaded}"
        yield compare(workload, ours, original.split(".")[0], theirs)


def _probe(module: str, name: str, use: str, loaded: str) -> tuple[float, str]:
    source = _PROBE.format(module=module, name=name, use=use, before=loaded and f"import {loaded}")
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, check=True
    )
    seconds, result = done.stdout.splitlines()[-1].split(" ", 1)
    return float(seconds), result
