"""Recognising the step folders of other tools, by the names of the folder and of its files."""

import re
from collections.abc import Iterator

from .._stores.lookup import join, store_of

_STEP_NAME = re.compile(
    r"(?:(?:.*[-_.])?(?:step|checkpoint|ckpt|chkpt|iter|iteration)[-_=]?)?([0-9]+)(?:\.ckpt)?",
    re.IGNORECASE,
)

# A name that only this tool gives to a file. The Trainer comes first, since it can use the others.
_SIGNS = {
    "transformers' Trainer": r"trainer_state\.json",
    "DCP": r"(__\d+)?\.metadata|__\d+_\d+\.distcp",
    "Orbax": r"_CHECKPOINT_METADATA|_METADATA|manifest\.ocdbt",
    "DeepSpeed": r".*mp_rank_\d+_model_states\.pt",
    "accelerate": r"random_states_\d+\.pkl",
    "Megatron": r"model_optim_rng\.pt",
}
_FOLDERS_SEARCHED = 16  # a step has a few parts, and each costs a bucket a request


def step_number(name: str) -> int | None:
    """Return the number in the name of a step's folder, or None if it is no such name.

    Examples:
        >>> [step_number(name) for name in ("500", "checkpoint-500", "global_step500", "seed-1")]
        [500, 500, 500, None]
    """
    match = _STEP_NAME.fullmatch(name)
    return int(match[1]) if match else None


def number_in(name: str) -> int | None:
    """Do as `step_number` for a folder that is known to be a step, whose name may say more.

    Examples:
        >>> [number_in(name) for name in ("step30-unsharded", "30-final", "final", "2024-06-01")]
        [30, 30, None, None]
    """
    if re.match(r"[0-9]+[-_.][0-9]", name):  # a date
        return None
    starts = (name[: found.end()] for found in re.finditer(r"[0-9]+(?=[-_.]|$)", name))
    return next((number for number in map(step_number, starts) if number is not None), None)


def lone_number(name: str) -> int | None:
    """Return the number after a prefix of the user's choice, unless that has a number of its own.

    Examples:
        >>> [lone_number(name) for name in ("gpt2_30", "epoch-3", "gpt2", "llama-3.1")]
        [30, 3, None, None]
    """
    *prefix, last = re.split(r"[-_=.]", name)
    is_lone = prefix and last.isdecimal() and not any(map(str.isdecimal, prefix))
    return int(last) if is_lone else None


def tool_of(folder: str, names: list[str]) -> str | None:
    """Return the tool that wrote a step's folder with these names in it, or None.

    A step may keep its parts one level down, as in `step500/model/.metadata`. A folder of such
    steps is no step itself.
    """
    if tool := tool_by_names(names):
        return tool
    for part, inside in _parts(folder, names):
        if tool := tool_by_names(inside):
            return tool
        if _is_early_orbax(part, inside):
            return "Orbax"
    return "Orbax" if _is_early_orbax(folder, names) else None


def tool_by_names(names: list[str]) -> str | None:
    """Return the tool that writes files of these names, or None."""
    for tool, sign in _SIGNS.items():
        if any(re.fullmatch(sign, name) for name in names):
            return tool
    return None


def _parts(folder: str, names: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield some of the folders in a folder, with the names in each."""
    store = store_of(folder)
    wanted = [name for name in sorted(names) if step_number(name) is None]
    wanted.sort(key=lambda name: "." in name)  # those are mostly files
    for name in wanted[:_FOLDERS_SEARCHED]:
        if store.is_folder(part := join(folder, name)):
            yield part, store.list(part)


def _is_early_orbax(folder: str, names: list[str]) -> bool:
    """Tell whether a folder has a file `checkpoint`, as TensorFlow's do too, and zarr arrays."""
    return "checkpoint" in names and any(".zarray" in inside for _, inside in _parts(folder, names))
