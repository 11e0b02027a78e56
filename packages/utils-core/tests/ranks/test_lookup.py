import sys
import types

import pytest

from utilspace.core.backend import get_rank, get_world_size

VARIABLES = ["RANK", "WORLD_SIZE", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_STEP_NUM_TASKS"]


@pytest.fixture
def environment(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def set_all(text):
        for assignment in text.split():
            monkeypatch.setenv(*assignment.split("="))

    return set_all


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 1)),
        ("RANK=2 WORLD_SIZE=4", (2, 4)),
        ("RANK=0", (0, 1)),
        ("WORLD_SIZE=4", (0, 1)),
        ("RANK=-1 WORLD_SIZE=-1", (0, 1)),
        ("RANK= SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", (1, 2)),
        pytest.param("SLURM_PROCID=0 SLURM_NTASKS=8", (0, 1), id="batch script"),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4", (0, 4)),
        ("SLURM_PROCID=3 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4", (3, 4)),
        ("SLURM_PROCID=3 SLURM_NTASKS=8", (3, 8)),
        pytest.param(
            "RANK=9 WORLD_SIZE=16 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2",
            (9, 16),
            id="torchrun under srun",
        ),
    ],
)
def test_rank_and_size_come_from_one_launcher(environment, variables, expected):
    environment(variables)
    assert (get_rank(), get_world_size()) == expected


@pytest.mark.parametrize(("variables", "found"), [("", "it unset"), ("WORLD_SIZE=3", "3")])
def test_a_size_that_does_not_hold_the_rank_is_refused(environment, variables, found):
    environment(f"RANK=3 SLURM_STEP_NUM_TASKS=8 {variables}")
    assert get_rank() == 3
    with pytest.raises(ValueError, match=f"WORLD_SIZE .* than RANK=3, found {found}"):
        get_world_size()


def test_a_malformed_variable_is_named(environment):
    environment("RANK=first")
    with pytest.raises(ValueError, match="an integer in RANK, found 'first'"):
        get_rank()


@pytest.mark.parametrize(("initialised", "expected"), [(True, (5, 6)), (False, (1, 2))])
@pytest.mark.parametrize("name", ["torch.distributed", "jax._src.distributed"])
def test_an_initialised_group_wins(environment, monkeypatch, name, initialised, expected):
    # The backends' tests do this with real groups.
    state = types.SimpleNamespace(client=initialised or None, process_id=5, num_processes=6)
    module = types.SimpleNamespace(
        is_initialized=lambda: initialised,
        get_rank=lambda: 5,
        get_world_size=lambda: 6,
        global_state=state,
    )
    environment("RANK=1 WORLD_SIZE=2")
    monkeypatch.setitem(sys.modules, name, module)
    assert (get_rank(), get_world_size()) == expected


@pytest.mark.parametrize("name", ["torch.distributed", "jax._src.distributed"])
def test_a_half_imported_framework_has_no_group(environment, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    assert (get_rank(), get_world_size()) == (0, 1)


def test_a_rename_inside_jax_breaks_neither_logging_nor_the_rank(run_python):
    source = """
        import logging, sys, types
        from utilspace.core import setup_logging
        from utilspace.core.backend import get_rank, get_world_size

        renamed = types.SimpleNamespace(connection=object(), process=5)
        sys.modules["jax._src.distributed"] = types.SimpleNamespace(global_state=renamed)
        sys.modules["jax.distributed"] = types.SimpleNamespace(is_initialized=lambda: True)
        sys.modules["jax"] = jax = types.SimpleNamespace()
        setup_logging()
        logging.warning("logged without a call into the backend")
        jax.process_index, jax.process_count = lambda: 5, lambda: 6
        print(get_rank(), get_world_size())
    """
    assert run_python(source).endswith("logged without a call into the backend\n5 6\n")


def test_no_framework_is_imported(run_python):
    source = """
        import sys
        from utilspace.core.backend import get_rank, get_world_size
        get_rank(), get_world_size()
        print({"torch", "jax", "numpy"} & set(sys.modules))
    """
    assert run_python(source) == "set()\n"
