"""Every export is documented and can be inspected, and the examples in its docstring hold."""

import doctest
import inspect
import pickle
import typing


def own_exports(module):
    """Yield the functions and classes that a module defines; re-exports are tested with core."""
    package = ".".join(module.__name__.split(".")[:2])
    for name in module.__all__:
        export = getattr(module, name)
        if callable(export) and export.__module__.startswith(package):
            yield name, export


def test_everything_public_has_a_docstring(public_module):
    missing = []
    for name, export in own_exports(public_module):
        members = vars(export) if inspect.isclass(export) else {}
        things = {name: export} | {
            f"{name}.{key}": getattr(export, key)
            for key, member in members.items()
            if not key.startswith("_")
            and (inspect.isroutine(member) or isinstance(member, property | type))
        }
        missing += [label for label, thing in things.items() if not inspect.getdoc(thing)]
    assert not missing


def test_the_source_of_every_function_is_found(public_module):
    for _, export in own_exports(public_module):
        if inspect.isfunction(export):
            assert f"def {export.__name__}(" in inspect.getsource(export), export


def test_the_type_hints_of_every_export_resolve(public_module):
    for _, export in own_exports(public_module):
        typing.get_type_hints(export)
        if inspect.isclass(export):
            for name, member in inspect.getmembers(export, inspect.isroutine):
                if name in vars(export):
                    typing.get_type_hints(member)


def test_exports_pickle_under_their_public_name(public_module):
    for name, export in own_exports(public_module):
        if public_module.__name__ != "utilspace.core.backend":  # its classes never reach users
            assert "._" not in export.__module__, name
        assert pickle.loads(pickle.dumps(export)) is export


def test_examples(public_module, tmp_path_factory, monkeypatch):
    names = {name: getattr(public_module, name) for name in public_module.__all__}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS, verbose=False)
    report = []
    for name, export in own_exports(public_module):
        monkeypatch.chdir(tmp_path_factory.mktemp("example"))
        for example in doctest.DocTestFinder().find(export, name, module=False, globs=names):
            failures = []
            runner.run(example, out=failures.append)
            if "extra of utilspace" not in "".join(failures):  # core's leg has every extra
                report += failures
    assert not report, "\n".join(report)
    assert runner.tries
