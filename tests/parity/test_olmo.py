"""utilspace.torch against olmo_core.utils, wherever that is right."""

import datetime
import logging
import random
import re
import warnings

import numpy as np
import olmo_core.utils as olmo
import pytest
import torch

import utilspace.torch as ours

DTYPES = [torch.uint8, torch.int16, torch.int64, torch.bfloat16, torch.float16, torch.float64]


@pytest.fixture
def rng():
    return random.Random(0)


def random_nest(rng, leaf, kinds=(list, tuple, dict), depth=3):
    if not depth or rng.random() < 0.25:
        return leaf()
    children = [random_nest(rng, leaf, kinds, depth - 1) for _ in range(rng.randrange(4))]
    kind = rng.choice(kinds)
    return {rng.choice("abcde"): c for c in children} if kind is dict else kind(children)


def tensor_nests(rng):
    def leaf():
        return rng.choice([torch.tensor(rng.random()), torch.ones(2, 3), "text", None, 3])

    return [random_nest(rng, leaf) for _ in range(300)]


def test_move_to_device(rng):
    for nest in tensor_nests(rng):
        for device in torch.device("cpu"), torch.device("meta"):
            assert repr(ours.move_to_device(nest, device)) == repr(
                olmo.move_to_device(nest, device)
            )


def test_apply_to_tensors(rng):
    for nest in tensor_nests(rng):
        found, expected = [], []
        ours.apply_to_tensors(found.append, nest)
        olmo.apply_to_tensors(expected.append, nest)
        assert list(map(id, found)) == list(map(id, expected))


def test_same_storage_of_whole_views_and_copies():
    a = torch.arange(12.0)
    for b in a, a.view(3, 4), a.detach(), a[2:5], a.clone(), torch.zeros(3):
        assert ours.same_storage(a, b) is olmo.same_storage(a, b)


@pytest.mark.parametrize("seed", [0, 1234, 2**32 - 1])
def test_seed_all(seed):
    def draw(module):
        module.seed_all(seed)
        return random.random(), np.random.rand(), torch.rand(3).tolist()

    assert draw(ours) == draw(olmo)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes(dtype):
    for name in "get_element_size", "info_value_of_dtype", "min_value_of_dtype":
        assert repr(getattr(ours, name)(dtype)) == repr(getattr(olmo, name)(dtype))


def test_the_machine():
    assert ours.get_default_device() == olmo.get_default_device()
    assert ours.has_flash_attn() is olmo.has_flash_attn()


def test_iterators(rng):
    for _ in range(100):
        lists = [[rng.random() for _ in range(rng.randrange(30))] for _ in range(rng.randrange(4))]
        assert list(ours.roundrobin(*lists)) == list(olmo.roundrobin(*lists))
        size = rng.randrange(4)
        found, expected = (m.threaded_generator(iter(lists), size) for m in (ours, olmo))
        assert list(found) == list(expected)


def test_flatten_dict(rng):
    for _ in range(300):
        nest = {"top": random_nest(rng, rng.random, (dict, dict, list))}
        assert list(ours.flatten_dict(nest).items()) == list(olmo.flatten_dict(nest).items())


def test_formatting(rng):
    for _ in range(3000):
        count = int(10 ** rng.uniform(0, 15))
        if not re.fullmatch("1000[KMB]", olmo.format_int(count)):  # should be the next unit
            assert ours.format_int(count) == olmo.format_int(count)
        number = 10 ** rng.uniform(-8, 8)
        assert ours.format_float(number) == olmo.format_float(number)
        span = datetime.timedelta(seconds=int(10 ** rng.uniform(0, 7)))
        assert ours.format_timedelta(span) == olmo.format_timedelta(span)
        x, of = rng.randrange(10**6), rng.randrange(1, 200)
        assert ours.ensure_multiple_of(x, of) == olmo.ensure_multiple_of(x, of)


def test_log_once(rng):
    choices = [("a",), ("b",), ("n %d", 1), ("n %d", 2), ("s %s", "x")]
    calls = [(rng.choice(choices), rng.choice([logging.INFO, logging.ERROR])) for _ in range(100)]

    def logged(module):
        logger, records = logging.Logger("parity"), []
        logger.addFilter(records.append)
        for arguments, level in calls:
            module.log_once(logger, *arguments, level=level)
        return [(record.levelno, record.getMessage()) for record in records]

    assert logged(ours) == logged(olmo)


@pytest.mark.parametrize("category", [UserWarning, FutureWarning, DeprecationWarning])
def test_filter_warnings(category):
    messages = [
        "torch.distributed._reduce_scatter_base is a private function and will be deprecated",
        "TypedStorage is deprecated",
        "Please use DTensor instead",
        "TORCH_NCCL_AVOID_RECORD_STREAMS=1 has no effect for point-to-point collectives",
        "Synchronization debug mode is a prototype feature",
        "You are using `torch.load` with `weights_only=False`",
        "failed to load",
        "something else",
    ]
    origins = ["app", "torch.cuda", "flash_attn.ops.triton.layer_norm", "torchvision.io.image"]

    def shown(module):
        with warnings.catch_warnings(record=True, action="always") as caught:
            module.filter_warnings()
            for message in messages:
                for origin in origins:
                    warnings.warn_explicit(message, category, origin, 1, origin)
        return [(str(warning.message), warning.filename) for warning in caught]

    assert shown(ours) == shown(olmo)


def test_log_lines(run_python):
    source = """
        import importlib, logging, sys, warnings
        module = importlib.import_module(sys.argv[1])
        log = logging.getLogger("app")
        for name in "rank0_only", "local_rank0_only", "all_ranks":
            module.setup_logging(module.LogFilterType(name), force=True)
            for field in "global_rank", "local_rank":
                module.log_extra_field(field, 1)
                log.debug("hidden")
                log.info("%s with %s 1", name, field)
                log.warning("always")
        warnings.warn("careful")
    """

    def lines(module):
        output = run_python(source, module)
        return re.sub(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}\t", "TIME\t", output)

    assert lines("utilspace.torch") == lines("olmo_core.utils") != ""


def test_switches(rng, monkeypatch):
    words = ["1", "0", " Yes", "no ", "ON", "off", "True", "false", "", "2", "y"]
    entries = ["0", "1", " 2 ", "02", "10", "", "all", " ALL ", "*", "1-3", "x"]
    for _ in range(300):
        monkeypatch.setenv("SWITCH_A", rng.choice(words))
        monkeypatch.setenv("SWITCH_B", rng.choice(words))
        arguments = rng.choice(["SWITCH_A", ["SWITCH_A", "SWITCH_B"]]), rng.random() < 0.5
        assert ours.env_bool(*arguments) is olmo.env_bool(*arguments)
        arguments = ",".join(rng.choices(entries, k=rng.randrange(4))), rng.randrange(3)
        assert ours.rank_matches_filter(*arguments) is olmo.rank_matches_filter(*arguments)
    assert ours.LOG_FILTER_TYPE_ENV_VAR == olmo.LOG_FILTER_TYPE_ENV_VAR


def test_capped_powers_of_2(rng):
    for _ in range(300):
        arguments = rng.randrange(5000), 2 ** rng.randrange(14)
        assert ours.capped_powers_of_2(*arguments) == olmo.capped_powers_of_2(*arguments)
