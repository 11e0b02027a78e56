"""Opening a step's folder, or a run's folder for its newest step."""

from contextlib import suppress

from .index import StepGoneError
from .names import committed_steps, list_files, step_folder, step_numbers
from .reading import StepReader

RETRIES = 20  # each takes a writer that commits a step while we open the one before


def open_checkpoint_folder(name: str) -> StepReader | None:
    """Open a step's folder, or the newest step in a run's; return None for any other folder."""
    files = list_files(name)
    if not (files.has_index or files.data or files.markers or step_numbers(name)):
        return None
    for _ in range(RETRIES):
        folder = _newest(name)
        with suppress(StepGoneError):
            return StepReader(folder)
    return StepReader(_newest(name))


def _newest(name: str) -> str:
    if list_files(name).was_committed:
        return name
    steps = committed_steps(name)
    if not steps:
        raise FileNotFoundError(f"{name} holds no committed step")
    return step_folder(name, steps[-1])
