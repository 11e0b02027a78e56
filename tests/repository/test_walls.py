"""The rules of docs/architecture.md that can be read off the source."""

import ast
import graphlib
import importlib.util
import sys
from pathlib import Path

import pytest

PACKAGES = Path(__file__).parents[2] / "packages"
FLOORS = [  # top floor first
    *("_cli", "_returnn", "_checkpoints", "_formats", "_ranks", "_metrics", "_storage"),
    *("_system", "_trees", "_arrays", "_text", "_containers", "_files", "_python"),
]
FACES = {f"utilspace.{name}" for name in ("core", "core.backend", "torch", "jax", "autograd")}
LIBRARIES = {
    "core": {"numpy", "h5py", "cloudpickle", "isal", "ml_dtypes"},
    "torch": {"numpy", "torch", "flash_attn"},
    "jax": {"numpy", "jax"},
    "autograd": {"numpy"},
}
# Core may import a framework only inside the functions whose job is to describe or patch one.
DESCRIBERS = ("utilspace.core._cli.", "utilspace.core._returnn.")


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


def fault(module, target, deferred):
    """Say which wall an import goes through, or None."""
    member, *rooms = module.split(".")[1:]
    top, *rest = target.split(".")
    if top != "utilspace":
        allowed = top in sys.stdlib_module_names or top in LIBRARIES[member] or top == "_typeshed"
        if allowed or (deferred and module.startswith(DESCRIBERS)):
            return None
        return f"utils-{member} does not depend on {top}"
    if rest[:1] != [member]:
        through_the_door = target in ("utilspace.core", "utilspace.core.backend")
        return None if through_the_door else "a backend may use only core's public modules"
    if member != "core" or module in FACES or rooms == ["__main__"]:
        return None
    if target in FACES:
        return "core must not import its own public modules"
    return None if FLOORS.index(rest[1]) >= FLOORS.index(rooms[0]) else "imports must point down"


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
        ("utilspace.autograd._check.checks", "jax"),
    ],
)
def test_the_walls_are_guarded(module, target):
    assert fault(module, target, deferred=True)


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
