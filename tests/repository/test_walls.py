"""The rules of docs/architecture.md that can be read off the source."""

import ast
import graphlib
import importlib.util
import re
import sys
from pathlib import Path

import pytest

PACKAGES = Path(__file__).parents[2] / "packages"
ROOMS = {  # a folder may import from those after it
    "core": [
        *("_cli", "_returnn", "_runs", "_checkpoints", "_formats", "_stores", "_ranks", "_metrics"),
        *("_downloads", "_locks", "_system", "_trees", "_frameworks", "_arrays", "_text"),
        *("_containers", "_files", "_python"),
    ],
    "autograd": ["_check", "_backward", "_types"],
}
FACES = {f"utilspace.{name}" for name in ("core", "core.backend", "torch", "jax", "autograd")}
LIBRARIES = {
    "core": {"numpy", "h5py", "cloudpickle", "isal", "rapidfuzz", "ml_dtypes"},
    "torch": {"numpy", "torch", "flash_attn"},
    "jax": {"numpy", "jax"},
    "autograd": {"numpy"},
}
# Core may import a framework only in functions whose job is that framework.
DESCRIBERS = {
    "utilspace.core._python.pyinstaller": {"PyInstaller"},
    "utilspace.core._returnn.versions": {"torch", "tensorflow"},
    "utilspace.core._returnn.bridge": {"returnn"},
}


def module_name(path):
    parts = path.with_suffix("").parts
    return ".".join(parts[parts.index("src", len(PACKAGES.parts)) + 1 :]).removesuffix(".__init__")


FILES = {path: module_name(path) for path in sorted(PACKAGES.glob("*/src/**/*.py"))}
STUBS = {path: module_name(path) for path in sorted(PACKAGES.glob("*/src/**/*.pyi"))}


def imports(path, module):
    """Yield each module that a file imports, and whether it does so inside a function."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    tree = ast.parse(path.read_text("utf-8"))
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    deferred = {inner for function in functions for inner in ast.walk(function)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in deferred) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                full = f"{base}.{alias.name}"
                yield full if full in FILES.values() else base, node in deferred
        elif is_import_by_name(node):
            yield importlib.util.resolve_name(node.args[0].value, package), node in deferred


def is_import_by_name(node):
    """Tell whether a node is a call such as `import_module("torch")`."""
    return (
        isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith(("import_module", "__import__"))
        and isinstance(node.args[0], ast.Constant)
    )


def fault(module, target, deferred):
    """Say which wall an import goes through, or None."""
    member, *rooms = module.split(".")[1:]
    top, *rest = target.split(".")
    if top != "utilspace":
        allowed = top in sys.stdlib_module_names or top in LIBRARIES[member] or top == "_typeshed"
        if allowed or rooms[:2] == ["_frameworks", top]:
            return None
        if deferred and top in DESCRIBERS.get(module, ()):
            return None
        return f"utils-{member} does not depend on {top}"
    if rest[:1] != [member]:
        through_the_door = target in ("utilspace.core", "utilspace.core.backend")
        return None if through_the_door else "a backend may use only core's public modules"
    if member not in ROOMS or module in FACES or rooms == ["__main__"]:
        return None
    if target in FACES:
        return f"{member} must not import its own public modules"
    if ROOMS[member].index(rest[1]) < ROOMS[member].index(rooms[0]):
        return "imports must point down"
    return None


def test_no_import_goes_through_a_wall():
    assert len(FILES) > 50
    faults = {
        f"{module} imports {target}: {problem}"
        for path, module in (FILES | STUBS).items()
        for target, deferred in imports(path, module)
        if (problem := fault(module, target, deferred))
    }
    assert not faults


@pytest.mark.parametrize(
    ("module", "target"),
    [
        ("utilspace.core._text.units", "utilspace.core._system.git"),
        ("utilspace.core._text.units", "utilspace.core"),
        ("utilspace.core._ranks.lookup", "torch"),
        ("utilspace.core._ranks.lookup", "utilspace.torch"),
        ("utilspace.torch._devices", "utilspace.core._trees.walk"),
        ("utilspace.torch._devices", "utilspace.jax"),
        ("utilspace.core._formats.reader", "utilspace.core._checkpoints.outline"),
        ("utilspace.core._cli.main", "torch"),
        ("utilspace.core._frameworks.jax.adapter", "torch"),
        ("utilspace.core._frameworks.lookup", "jax"),
        ("utilspace.autograd._backward.sums", "utilspace.autograd._check.flat"),
        ("utilspace.autograd._check.checks", "jax"),
    ],
)
def test_the_walls_are_guarded(module, target):
    assert fault(module, target, deferred=True)


def offenders(rooms, pattern):
    """Return each line in some rooms of core that matches a pattern."""
    paths = [path for path, name in FILES.items() if name.split(".")[2:3] in map(list, zip(rooms))]
    assert len(paths) >= len(rooms)
    lines = [(path.name, line) for path in paths for line in path.read_text("utf-8").splitlines()]
    return [(name, line) for name, line in lines if re.search(pattern, line)]


def test_only_the_adapters_look_frameworks_up():
    rooms = "_trees", "_arrays", "_formats", "_stores", "_checkpoints", "_runs"
    lookup = r"""sys\.modules(\.get\(|\[)(?!"(argparse|omegaconf)")|in sys\.modules"""
    assert offenders(["_frameworks"], lookup)
    assert not offenders(rooms, lookup)


def test_checkpoints_reach_storage_only_through_a_store():
    calls = "listdir|scandir|stat|unlink|remove|replace|rename|makedirs|rmdir|open"
    direct = rf"\bos\.({calls}|path\.(is|exists|lexists|getsize))|(?<![.\w])open\(|atomic_write\("
    assert offenders(["_stores"], direct)
    assert not offenders(["_checkpoints", "_runs"], direct)
    assert {name for name, _ in offenders(["_formats"], direct)} <= {"hdf5.py", "vectors.py"}


def test_an_import_by_name_is_seen(tmp_path):
    (tmp_path / "a.py").write_text("def f():\n    importlib.import_module('torch')")
    assert list(imports(tmp_path / "a.py", "a")) == [("torch", True)]


def test_the_manual_lists_the_rooms_in_their_order(repository):
    page = (repository / "docs/architecture.md").read_text("utf-8")
    listed = re.findall(r"^\| `(_\w+)` \|", page, re.MULTILINE)
    assert listed == ROOMS["core"] + ROOMS["autograd"]
    for member, rooms in ROOMS.items():
        folders = (PACKAGES / f"utils-{member}/src/utilspace/{member}").glob("_[a-z]*")
        assert {path.stem for path in folders} == set(rooms)


def test_there_are_no_cycles():
    graph = {
        module: {target for target, _ in imports(path, module)} - {module}
        for path, module in FILES.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(FILES.values())


def test_only_the_faces_are_public():
    public = {name for name in FILES.values() if "._" not in name}
    assert public == FACES == set(STUBS.values())


def test_the_namespace_has_no_init_file():
    assert not list(PACKAGES.glob("*/src/utilspace/__init__.py*"))


def test_backends_take_only_exported_names_from_core():
    exports = {
        module: {
            a.name for n in ast.walk(ast.parse(path.read_text())) for a in vars(n).get("names", ())
        }
        for path, module in STUBS.items()
    }
    exports["utilspace.core"].add("backend")
    taken = {
        (node.module, alias.name)
        for path in FILES | STUBS
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module in FACES
        for alias in node.names
    }
    assert {(module, name) for module, name in taken if name not in exports[module]} == set()
