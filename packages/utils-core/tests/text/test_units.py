import math
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace import core


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0:00:00"),
        (59.9, "0:00:59"),
        (90061, "25:01:01"),
        (np.float32(61), "0:01:01"),
        (np.int8(-128), "-0:02:08"),
        (-5.9, "-0:00:05"),
        (-0.5, "0:00:00"),
    ],
)
def test_hms(seconds, text):
    assert core.hms(seconds) == text


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ((7,), "0:00:07.0000"),
        ((59.99999,), "0:01:00.0000"),
        ((3599.96, 1), "1:00:00.0"),
        ((1.7, 0), "0:00:02"),
        ((-0.25,), "-0:00:00.2500"),
        ((-1e-9,), "0:00:00.0000"),
    ],
)
def test_hms_fraction(args, text):
    assert core.hms_fraction(*args) == text


@given(st.floats(0, 1e9), st.integers(0, 8))
def test_hms_fraction_rounds_as_printf_does(seconds, decimals):
    clock, dot, fraction = core.hms_fraction(seconds, decimals).partition(".")
    h, m, s = map(int, clock.split(":"))
    assert max(m, s) < 60
    assert f"{h * 3600 + m * 60 + s}{dot}{fraction}" == f"{seconds:.{decimals}f}"


@pytest.mark.parametrize("function", [core.hms, core.hms_fraction])
@pytest.mark.parametrize("seconds", [math.inf, math.nan])
def test_durations_must_be_finite(function, seconds):
    with pytest.raises(ValueError, match="finite"):
        function(seconds)


def test_other_bad_input():
    with pytest.raises(ValueError, match="decimals"):
        core.hms_fraction(1, -1)
    with pytest.raises(TypeError, match="timedelta, found int"):
        core.format_timedelta(5)
    with pytest.raises(ZeroDivisionError):
        core.ensure_multiple_of(np.int64(5), 0)


def test_format_timedelta():
    texts = {0: "0s", -0.5: "0s", 60: "1m", 3601.9: "1h, 1s", -90061: "-1d, 1h, 1m, 1s"}
    assert {s: core.format_timedelta(timedelta(seconds=s)) for s in texts} == texts


def test_human_size():
    texts = {0.25: "0.25", 800: "800", 801: "0.8K", 800_000: "800.0K", 800_001: "0.8M"}
    texts |= {-5000: "-5000", 10**15: "1000.0T", np.int32(2e9): "2.0G", np.float16(2000): "2.0K"}
    assert {n: core.human_size(n) for n in texts} == texts
    assert (core.human_size(1234, prec=3), core.human_size(900, frac=1)) == ("1.234K", "900")
    assert [core.human_bytes_size(n) for n in (819, 820, 3 << 29)] == ["819B", "0.8KB", "1.5GB"]


def test_format_int():
    texts = {-5: "-5", 999: "999", 1000: "1K", 999_949: "999.9K", 999_950: "1M", -1500: "-1.5K"}
    texts |= {10**9 - 1: "1B", 1 - 10**12: "-1T", 10**15: "1000T", np.int16(-32768): "-32.8K"}
    assert {n: core.format_int(n) for n in texts} == texts


def test_format_float():
    texts = {-0.0: "0.0", 9e-5: "9.00E-05", 1: "1.0000", -1.5: "-1.500", 10.5: "10.50"}
    texts |= {100.5: "100.5", -1234.9: "-1,234", 1e9: "1.0000B", 2e21: "2,000.0E"}
    texts |= {-math.inf: "-inf", math.nan: "nan", np.float16(0.5): "0.5000"}
    assert {x: core.format_float(x) for x in texts} == texts


@given(st.integers(-(10**30), 10**30), st.integers(1, 1000))
def test_ensure_multiple_of_is_exact(x, of):
    result = core.ensure_multiple_of(x, of)
    assert result % of == 0 and 0 <= result - x < of


def test_hms_imports_next_to_nothing(run_python):
    source = """
        import datetime, math, sys, utilspace.core
        before = set(sys.modules)
        utilspace.core.hms(1)
        print([name for name in set(sys.modules) - before if not name.startswith("utilspace")])
    """
    assert run_python(source) == "[]\n"
