"""Holds the public API against the record of what was released, `packages/*/api.json`.

With `--update`, additions are written to the record. A removal or a change never is.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

from .exports import ROOT, Export, load_exports

# A name maps to its kind, or if it can be called to its parameters, as `def` would write them.
Record = dict[str, str | list[str]]
_Kind = griffe.ParameterKind
_INTERNAL = {
    *("__all__", "__module__", "__post_init__", "__slots__"),
    *("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__"),  # fixtures hold these
}


def describe(name: str, export: Export) -> Iterator[tuple[str, str | list[str]]]:
    """Yield the record's entries for one export and its public members."""
    if isinstance(export, griffe.Function):
        yield name, list(_parameters(export))
    elif isinstance(export, griffe.Class):
        yield name, "class"
        for key, member in export.all_members.items():
            special = key.startswith("__") and key.endswith("__") and key not in _INTERNAL
            if special or not key.startswith("_"):
                target = member.final_target if isinstance(member, griffe.Alias) else member
                if special and key != "__init__":
                    yield f"{name}.{key}", "special method"
                else:
                    yield from describe(f"{name}.{key}", target)
    else:
        yield name, "attribute"


def _parameters(function: griffe.Function) -> Iterator[str]:
    kinds = [parameter.kind for parameter in function.parameters]
    for i, parameter in enumerate(function.parameters):
        kind = parameter.kind
        if kind is _Kind.keyword_only and not {kind, _Kind.var_positional} & set(kinds[:i]):
            yield "*"
        if kind in (_Kind.var_positional, _Kind.var_keyword):
            yield "*args" if kind is _Kind.var_positional else "**kwargs"
        else:
            yield parameter.name + ("" if parameter.default is None else f"={parameter.default}")
        if kind is _Kind.positional_only and kind not in kinds[i + 1 :]:
            yield "/"


def describe_command(name: str, parser: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    """Yield the record's entries for a command's subcommands, flags, choices and arguments."""
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for word, subparser in action.choices.items():
                yield from describe_command(f"{name} {word}", subparser)
            continue
        for flag in action.option_strings or [action.dest.upper()]:
            yield f"{name} {flag}", f"nargs={action.nargs}, required={action.required}"
            yield from ((f"{name} {flag} {choice}", "choice") for choice in action.choices or ())


def still_accepts(old: Any, new: Any) -> bool:
    """Tell whether every use that fits the old entry fits the new one."""
    if not (isinstance(old, list) and isinstance(new, list)):
        return bool(old == new)
    (old_positional, old_keywords), (positional, keywords) = _split(old), _split(new)
    added = {*positional[len(old_positional) :], *keywords} - old_keywords
    return (
        positional[: len(old_positional)] == old_positional
        and ("*args" not in old or positional == old_positional)
        and old_keywords <= {*keywords, *positional}
        and all("=" in parameter or parameter.startswith("*") for parameter in added)
    )


def _split(parameters: list[str]) -> tuple[list[str], set[str]]:
    stars = (i for i, parameter in enumerate(parameters) if parameter.startswith("*"))
    end = next(stars, len(parameters))
    return parameters[:end], set(parameters[end:]) - {"*"}


def breaks(released: Record, current: Record) -> list[str]:
    """Return a line for each released entry that the current API no longer honours."""
    return [
        f"{name}: was {entry}, is now {current.get(name, 'gone')}"
        for name, entry in released.items()
        if name not in current or not still_accepts(entry, current[name])
    ]


def current_records(root: Path = ROOT) -> dict[str, Record]:
    """Describe the Python API of each member."""
    records: dict[str, Record] = {}
    for module, headings in load_exports(root).items():
        if module == "core.backend":  # it is no promise to users
            continue
        record = records.setdefault(module.partition(".")[0], {})
        for exports in headings.values():
            for name, export in exports.items():
                record.update(describe(f"utilspace.{module}.{name}", export))
    return records


def main() -> None:
    """Compare, and exit with what is wrong."""
    from utilspace.core._cli.main import build_parser

    records, problems = current_records(), []
    records["core"].update(describe_command("$ utilspace", build_parser()))
    for member, current in records.items():
        file = ROOT / f"packages/utils-{member}/api.json"
        released = json.loads(file.read_text("utf-8"))
        if broken := breaks(released, current):
            problems += [f"breaks the released API: {line}" for line in broken]
        elif "--update" in sys.argv:
            lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(current.items()))
            file.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
        elif added := [name for name, entry in current.items() if released.get(name) != entry]:
            problems.append(f"not in {file}: {added}; if meant, run `nox -s api -- --update`")
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
