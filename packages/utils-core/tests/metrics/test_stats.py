import copy
import io
import os
import pickle
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from utilspace.core import Stats

INF, NAN = float("inf"), float("nan")


def stats_of(*seqs, **options):
    stats = Stats(**options)
    for seq in seqs:
        stats.collect(seq)
    return stats


def assert_describes(stats, data, rtol=1e-12):
    exact = data.astype(np.float64)
    assert stats.total_data_len == len(data)
    assert_allclose(stats.get_mean(), exact.mean(0), rtol, atol=1e-12)
    assert_allclose(stats.mean_sq, (exact**2).mean(0), rtol)
    assert_allclose(stats.var, exact.var(0), rtol)
    assert_allclose(stats.get_std_dev(), exact.std(0), rtol)
    assert_array_equal(stats.min, data.min(0), strict=True)
    assert_array_equal(stats.max, data.max(0), strict=True)


@given(
    lengths=st.lists(st.sampled_from([0, 1, 2, 7, 700, 3001]), max_size=5),
    frame=st.sampled_from([(), (1,), (3,), (20,), (2, 3)]),
    dtype=st.sampled_from(["f8", "f4", "f2", "u1", "i8", "?"]),
    cut=st.integers(0, 6),
)
def test_any_batching_and_merging_describes_the_whole(lengths, frame, dtype, cut):
    rng = np.random.default_rng(0)
    seqs = [rng.integers(0, 200, (n, *frame)).astype(dtype) for n in [3, *lengths]]
    stats = stats_of(*seqs[:cut]).merge(stats_of(*seqs[cut:]))
    single = dtype in ("f4", "f2")
    assert_describes(stats, np.concatenate(seqs), 1e-7 if single else 1e-11)
    assert stats.num_seqs == sum(len(seq) > 0 for seq in seqs)
    assert stats.mean.dtype == stats.get_std_dev().dtype == ("f4" if single else "f8")
    assert isinstance(stats.mean, np.ndarray if frame else np.floating)


@pytest.mark.parametrize(
    "arrange",
    [lambda x: x[::2, ::-1], np.asfortranarray, lambda x: np.broadcast_to(x[0], x.shape)],
)
@pytest.mark.parametrize("shape", [(6, 4), (9000, 20), (70, 3000)])
def test_strided_and_read_only_input(arrange, shape):
    data = arrange(np.random.default_rng(0).integers(100, size=shape).astype(float))
    data.flags.writeable = False
    assert_describes(stats_of(data), data)


def test_dtypes_and_byte_orders_may_change():
    stats = stats_of(np.int8([1]), np.array([2.5], ">f4"), np.uint8([200]), [0.25])
    assert_describes(stats, np.array([1, 2.5, 200, 0.25]))


def test_extremes_of_wide_integers_are_exact():
    stats = stats_of([2**62 + 1], [2**62 + 3])
    assert (stats.min, stats.max) == (2**62 + 1, 2**62 + 3)


def test_python_numbers_that_numpy_has_no_type_for():
    assert stats_of([2**70, Fraction(1, 2)]).min == 0.5


@pytest.mark.parametrize(("offset", "rtol"), [(1e9, 1e-7), (1e13, 1e-4)])
def test_a_large_offset_costs_no_accuracy(offset, rtol):
    data = np.random.default_rng(0).normal(offset, 1, (30_000, 2))
    exact = (data - offset).std(0)
    assert_allclose(stats_of(data).get_std_dev(), exact, 1e-12)
    assert_allclose(stats_of(*np.split(data, 3000)).get_std_dev(), exact, rtol)


@pytest.mark.parametrize(("value", "dtype"), [(100, "f2"), (0.1, "f4"), (0.1, "f8"), (200, "u1")])
def test_long_constant_data_is_exact(value, dtype):
    data = np.full(300_000, value, dtype)
    stats = stats_of(data)
    assert (stats.mean, stats.var) == (data[0], 0)
    assert stats.mean_sq == pytest.approx(value**2)


@pytest.mark.parametrize(
    ("values", "mean", "var", "mean_sq"),
    [
        ([INF, 1.0, 2.0], INF, NAN, INF),
        ([1.0, -INF], -INF, NAN, INF),
        ([INF, -INF], NAN, NAN, INF),
        ([1.0, NAN], NAN, NAN, NAN),
        ([1e200, -1e200], 0, INF, INF),
        ([1e-150, 3e-150], 2e-150, 1e-300, 5e-300),
    ],
)
def test_hard_values_give_the_same_in_any_batching(values, mean, var, mean_sq):
    merged = Stats()
    for value in values:
        merged.merge(stats_of([value]))
    for stats in stats_of(values), merged:
        assert_allclose([stats.mean, stats.var, stats.mean_sq], [mean, var, mean_sq])


def test_a_float32_deviation_survives_an_overflowing_variance():
    stats = stats_of(np.float32([-1e30, 1e30]))
    assert (stats.var, stats.get_std_dev()) == (INF, np.float32(1e30))


def test_frames_without_elements():
    stats = stats_of(np.zeros((2, 0)))
    assert (stats.total_data_len, stats.mean.shape) == (2, (0,))


def test_nothing_is_shared_with_the_caller():
    data = np.array([[1.0]])
    stats = stats_of(data)
    data[:] = 9
    earlier = stats.get_mean()
    for handed_out in stats.mean, stats.min, stats.max, stats.__getstate__()["mean"]:
        handed_out[:] = 9
    stats.collect([[3.0]])
    assert earlier.tolist() == [1]
    assert_describes(stats, np.array([[1.0], [3.0]]))


def test_memory_does_not_grow_with_small_batches():
    batch, stats = np.ones((100, 10)), Stats()
    tracemalloc.start()
    for _ in range(1000):
        stats.collect(batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * batch.nbytes / 8


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (np.zeros((2, 1)), ValueError, r"shape \(3,\).* found \(1,\)"),
        (np.zeros(3), ValueError, r"found \(\)"),
        (1.0, ValueError, r"frames of shape .* found \(\)"),
        ([[1, 2, 3], [4]], ValueError, "inhomogeneous"),
        ([["1", "2", "3"]], TypeError, "real numbers"),
        ([[1, 2, None]], TypeError, "real numbers"),
        ([[1, 2, 3j]], TypeError, "complex"),
        (np.ma.array([[1, 2, 3]], mask=[[0, 0, 1]]), ValueError, "masked"),
    ],
)
def test_bad_data_changes_nothing(data, error, message):
    stats = stats_of(np.ones((2, 3)))
    with pytest.raises(error, match=message):
        stats.collect(data)
    assert str(stats) == str(stats_of(np.ones((2, 3))))


ATTRIBUTES = ["mean", "mean_sq", "var", "min", "max", "total_data_len", "num_seqs"]


@given(st.permutations(ATTRIBUTES), st.sampled_from([(), (3,)]), st.integers(0, 2))
def test_assigned_attributes_restore_the_statistics(names, frame, earlier):
    data = np.random.default_rng(0).normal(size=(9, *frame))
    saved, stats = stats_of(data[:5]), stats_of(data[:earlier] * 100)
    for name in names:
        setattr(stats, name, getattr(saved, name))
    assert str(stats) == str(saved)
    stats.collect(data[5:])
    assert_describes(stats, data)


def test_assigning_resets_all_or_part():
    stats = stats_of([1, 9])
    stats.min = stats.max = None
    stats.collect([4, 6])
    assert (stats.mean, stats.min, stats.max) == (5, 4, 6)
    stats.total_data_len = stats.num_seqs = 0
    assert str(stats) == "Stats(num_seqs=0)"
    stats.collect([2, 4])
    assert_describes(stats, np.array([2, 4]))


def test_an_assigned_figure_is_checked_and_copied():
    stats, mean = stats_of([[1, 2]]), np.array([3.0, 4.0])
    stats.mean = mean
    mean[:] = 0
    stats.mean += 1
    with pytest.raises(ValueError, match="shape"):
        stats.mean = [1, 2, 3]
    with pytest.raises(TypeError, match="NoneType"):
        stats.mean = None
    assert stats.get_mean().tolist() == [4, 5]


def test_a_copy_remembers_that_frames_are_scalars():
    with pytest.raises(ValueError, match="shape"):
        copy.copy(stats_of([1])).collect([[1, 2]])


def test_merge_leaves_the_other_alone():
    stats, other = Stats(), stats_of([1, 3])
    assert stats.merge(other).merge(Stats()) is stats
    stats.collect([8])
    assert_describes(other, np.array([1, 3]))
    assert_describes(stats.merge(stats), np.array([1, 3, 8] * 2))


def test_merge_refuses_what_does_not_fit():
    stats = stats_of([1])
    with pytest.raises(ValueError, match="shape"):
        stats.merge(stats_of([[1]]))
    with pytest.raises(TypeError, match="found list"):
        stats.merge([1])
    assert str(stats) == str(stats_of([1]))


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    losses = torch.tensor([1.0, 3.0], requires_grad=True)
    stats = stats_of(losses, losses.bfloat16(), list(losses))
    assert_describes(stats, np.float32([1, 3] * 3))


def test_jax_arrays():
    jnp = pytest.importorskip("jax.numpy")
    stats = stats_of(jnp.asarray(np.float32([1, 3])), np.array([1, 3], jnp.bfloat16))
    assert_describes(stats, np.float32([1, 3] * 2))


def test_without_data(tmp_path, capsys):
    stats = stats_of([], np.zeros((0, 4)))
    assert (stats.num_seqs, stats.mean, stats.var, stats.min, stats.max) == (0, 0, 0, None, None)
    for ask in stats.get_mean, stats.get_std_dev, lambda: stats.dump(tmp_path / "s"):
        with pytest.raises(ValueError, match="before any data"):
            ask()
    assert (os.listdir(tmp_path), capsys.readouterr().out) == ([], "")


@pytest.mark.parametrize(
    ("seqs", "text", "dumped"),
    [
        ([], "num_seqs=0", "  0 seqs\n  (No data)\n"),
        (
            [[1], [3]],
            "mean=<2.0>, std_dev=<1.0>, min=<1>, max=<3>, num_seqs=2, avg_data_len=1",
            "  2 seqs\n  Mean: <2.0>\n  Std dev: <1.0>\n  Min/max: <1> / <3>\n",
        ),
        (
            [[[1], [3]]],
            "mean=<[2.]>, std_dev=<[1.]>, min=<[1]>, max=<[3]>, num_seqs=1, "
            "total_data_len=2, avg_data_len=2.000000",
            "  1 seqs, 2 total frames, 2.000000 average frames\n"
            "  Mean: <[2.]>\n  Std dev: <[1.]>\n  Min/max: <[1]> / <[3]>\n",
        ),
    ],
)
def test_text(capsys, seqs, text, dumped):
    assert str(stats_of(*seqs, format_str="<{}>".format)) == f"Stats({text})"
    stats_of(*seqs, format_str="<{}>".format).dump(stream_prefix="Data ")
    assert capsys.readouterr().out == "Data Stats:\n" + dumped


@pytest.mark.parametrize(
    ("frame", "table"), [((), (1, 1)), ((3,), (3, 1)), ((2, 3), (2, 3)), ((2, 2, 3), (4, 3))]
)
def test_files(tmp_path, frame, table):
    stream = io.StringIO()
    stats_of([np.full(frame, 1), np.full(frame, 3)]).dump(tmp_path / "s", stream)
    assert str(tmp_path / "s") in stream.getvalue()
    assert len(os.listdir(tmp_path)) == 5
    for name, value in {"mean": 2, "std_dev": 1, "min": 1, "max": 3}.items():
        row = " ".join([f"{value}.000000000000000000e+00"] * table[1])
        assert (tmp_path / f"s.{name}.txt").read_text() == f"{row}\n" * table[0]
    assert (tmp_path / "s.info.txt").read_text() == '{\n"num_seqs": 1,\n"total_data_len": 2,\n}\n'


def test_a_full_disk_keeps_the_old_files(tmp_path, run_python):
    pytest.importorskip("resource")
    stats_of([1]).dump(tmp_path / "s", io.StringIO())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    source = """
        import resource, sys
        from utilspace.core import Stats
        stats = Stats()
        stats.collect([range(1000)])
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            stats.dump(sys.argv[1])
        except OSError:
            print("refused")
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    """
    assert run_python(source, tmp_path / "s").endswith("refused\n")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda stats: pickle.loads(pickle.dumps(stats))]
)
@pytest.mark.parametrize("seqs", [[], [[1, 3]], [[[[1, 2]]]]])
def test_copies_go_their_own_way(clone, seqs):
    stats = stats_of(*seqs, format_str=repr)
    stats.split = "train"
    twin = clone(stats)
    for seq in seqs:
        twin.collect(seq)
    assert twin.split == "train"
    assert str(twin) == str(stats_of(*seqs, *seqs, format_str=repr))
    assert str(stats) == str(stats_of(*seqs, format_str=repr))


def test_the_state_is_plain_data():
    state = stats_of([1, 3]).__getstate__()
    assert state.pop("format_str") is str
    assert {type(value) for value in state.values()} == {int, np.ndarray}
    assert b"_metrics" not in pickle.dumps(stats_of([1, 3]))


def test_a_version_1_pickle_loads():
    stats = pickle.loads((Path(__file__).parent / "fixtures" / "stats-v1.pickle").read_bytes())
    stats.collect(np.float32([[6, 0]]))
    assert stats.num_seqs == 3
    assert_describes(stats, np.float32([[1, 10], [3, 10], [2, 40], [6, 0]]), 1e-7)


def test_a_newer_pickle_is_refused():
    with pytest.raises(ValueError, match=r"Stats .* version 2.* up to 1"):
        Stats().__setstate__(Stats().__getstate__() | {"version": 2})


def test_a_pickle_of_returnn_loads():
    stats = object.__new__(Stats)
    figures = {"mean": [2.0], "mean_sq": [5.0], "var": [1.0], "min": [1.0], "max": [3.0]}
    state = {name: np.float32(value) for name, value in figures.items()}
    stats.__setstate__({"format_str": str, **state, "total_data_len": 2, "num_seqs": 1})
    stats.collect(np.float32([[5]]))
    assert_describes(stats, np.float32([[1], [3], [5]]), 1e-7)


def test_a_scalar_is_a_sequence_of_one():
    stats = Stats()
    for loss in 1, 2.0, np.float32(3), np.array(6):
        stats.update(loss)
    assert str(stats) == str(stats_of([1], [2.0], [3], [6]))


@pytest.mark.parametrize("seqs", [[], [[1, 3]], [np.float32([[[1, 2]], [[4, 0.1]]])]])
@pytest.mark.parametrize("earlier", [[], [[[7, 8, 9]]]])
def test_a_state_dict_replaces_what_was_collected(seqs, earlier):
    stats, restored = stats_of(*seqs), stats_of(*earlier, format_str=repr)
    restored.load_state_dict(stats.state_dict())
    for seq in seqs:
        stats.collect(seq)
        restored.collect(seq)
    np.testing.assert_equal(restored.state_dict(), stats.state_dict())
    assert restored.format_str is repr
    assert type(restored.mean) is type(stats.mean) and restored.mean.dtype == stats.mean.dtype


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda state: {"version": 1, "dict": {}},
            "state of a Stats, found one without 'num_seqs'",
        ),
        (lambda state: state | {"version": 2}, "version 2.* upgrade utilspace"),
        (lambda state: state | {"max": np.ones(3)}, "expected frames of shape"),
    ],
)
def test_a_bad_state_changes_nothing(change, message):
    stats = stats_of([5])
    with pytest.raises(ValueError, match=message):
        stats.load_state_dict(change(stats_of([[1, 2]]).state_dict()))
    assert str(stats) == str(stats_of([5]))
