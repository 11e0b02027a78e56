"""The ranks are threads here; the backends' tests use real process groups."""

import copy
import functools
import operator
import threading
from collections import Counter, defaultdict, deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import BleuStats, NumbersDict, Stats, corpus_bleu
from utilspace.core._metrics.replicas import GlobalTotal
from utilspace.core.backend import gather_across_ranks, reduce_across_ranks

gather = functools.partial(gather_across_ranks, make=repr)


def on_ranks(*inputs, collective=reduce_across_ranks):
    """Return each rank's finished future."""
    barrier, slots = threading.Barrier(len(inputs), timeout=60), [None] * len(inputs)

    def all_gather(rank, data):
        slots[rank] = data
        barrier.wait()
        gathered = list(slots)
        barrier.wait()
        assert {len(part) for part in gathered} == {len(data)}
        return gathered

    with ThreadPoolExecutor(len(inputs)) as pool:
        gathers = (functools.partial(all_gather, rank) for rank in range(len(inputs)))
        return [pool.submit(collective, *call) for call in zip(inputs, gathers, strict=True)]


def reduce(*inputs):
    """Return the one result that all ranks got."""
    first, *others = (future.result() for future in on_ranks(*inputs))
    for other in others:
        np.testing.assert_equal(other.__getstate__(), first.__getstate__())
    return first


def total(*values):
    return reduce(*(NumbersDict({"n": value}) for value in values))["n"]


def stats_of(*sequences, **options):
    stats = Stats(**options)
    for sequence in sequences:
        stats.collect(sequence)
    return stats


class Confusion:
    """Loads and merges in place, and returns nothing."""

    def __init__(self, label):
        self.counts, self.seen = np.eye(2, dtype=int)[label], Counter([label])

    def state_dict(self):
        return {"counts": self.counts, "seen": self.seen}

    def load_state_dict(self, state):
        self.counts[:], self.seen = state["counts"], state["seen"]

    def merge(self, other):
        self.counts += other.counts
        self.seen += other.seen


@dataclass(frozen=True)
class Best:
    """Immutable, and as a dataclass a tree too."""

    score: object
    setting: object = None

    def state_dict(self):
        return {"score": self.score}

    def load_state_dict(self, state):
        return Best(state["score"], self.setting)

    def merge(self, other):
        return Best(max(self.score, other.score), self.setting)


class NoMerge:
    state_dict = load_state_dict = print


numbers = st.none() | st.integers() | st.floats(-1e300, 1e300)
keys = st.sampled_from(
    ["a", "é\n\0", "\ud800", 1, -(2**70), 2.5, Fraction(1, 3), None, b"a", ("a", (1,))]
)
numbers_dicts = st.builds(NumbersDict, st.none(), st.dictionaries(keys, numbers), numbers)


@settings(max_examples=60)
@given(st.lists(numbers_dicts, min_size=1, max_size=3))
def test_numbers_dicts_add_as_in_one_process(inputs):
    before = copy.deepcopy(inputs)
    result, expected = reduce(*inputs), functools.reduce(operator.add, inputs)
    assert list(result.items()) == list(expected.items()) and result.value == expected.value
    assert list(map(type, result.values())) == list(map(type, expected.values()))
    assert repr(inputs) == repr(before)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        pytest.param((10**5000, 1), 10**5000 + 1, id="huge"),
        ((True, True), 2),
        ((float("inf"), 1.0), float("inf")),
        ((1j, 2), 2 + 1j),
        ((Fraction(1, 3), Fraction(1, 6)), Fraction(1, 2)),
        ((Decimal("0.1"), Decimal("0.2")), Decimal("0.3")),
        ((np.uint8(100), np.uint8(100)), np.uint8(200)),
        ((np.uint8(200), np.uint8(200)), np.int32(400)),
        ((np.uint8(0), -1), np.int32(-1)),
        ((np.True_, np.True_), np.int32(2)),
        ((np.int32(2**31 - 1), np.int32(1)), np.int64(2**31)),
        ((np.int64(2**63 - 1), np.uint64(2)), np.uint64(2**63 + 1)),
        ((np.int64(-(2**63)), np.int64(-1)), -(2**63) - 1),
        ((np.int8(1), 2**80), 2**80 + 1),
        ((np.int8(1), Fraction(1, 2)), Fraction(3, 2)),
        ((np.int8(1), 0.1), np.float64(1.1)),
        ((np.float16(60000), np.float16(60000)), np.float32(120000)),
        ((np.float32(2**24), np.float32(1), np.float32(1)), np.float32(2**24 + 2)),
        ((np.float32(3e38), np.float32(3e38)), np.float32("inf")),
        ((np.float32(1), 0.5, 2), np.float32(3.5)),
        ((np.float32(1), 1j), np.complex64(1 + 1j)),
    ],
)
def test_scalars_stay_exact(values, expected):
    result = total(*values)
    assert type(result) is type(expected) and result == expected


def test_nan_spreads():
    assert np.isnan(total(float("nan"), 1)) and np.isnan(total(np.float32("inf"), -np.inf))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((np.array(1), None), np.array(1)),
        ((np.ones((0, 2), int), 1), np.ones((0, 2), int)),
        ((np.arange(4.0).reshape(2, 2).T, 1), np.array([[1.0, 3.0], [2.0, 4.0]])),
        ((np.array([1], ">i2"), np.array([2], "<i2")), np.array([3], np.int16)),
        ((np.array([2**63 - 1, -1]),) * 3, np.array([3 * (2**63 - 1), -3], object)),
        ((np.array([2**70], object), 1), np.array([2**70 + 1], object)),
    ],
)
def test_arrays(values, expected):
    result = total(*values)
    assert type(result) is np.ndarray and result.flags.writeable
    np.testing.assert_array_equal(result, expected, strict=True)


def test_stats_are_those_of_one_process():
    sequences = [np.random.default_rng(n).normal(1e5, 1, (n, 2, 3)) for n in (3, 1, 5000)]
    mine = stats_of(*sequences[:2])
    result, expected = reduce(Stats(), mine, stats_of(sequences[2])), stats_of(*sequences)
    for name in "mean", "var", "min", "max", "num_seqs", "total_data_len":
        np.testing.assert_allclose(getattr(result, name), getattr(expected, name), rtol=1e-9)
    assert mine.num_seqs == 2
    assert str(reduce(Stats(), Stats())) == "Stats(num_seqs=0)"


def test_a_tree_of_all_kinds_takes_one_exchange():
    Pair, calls = namedtuple("Pair", "n array"), []

    def all_gather(data):
        calls.append(data)
        return [data] * 2

    x = {"pair": Pair(1, np.uint8([200])), "own": [Confusion(1), None], "stats": stats_of([1])}
    result = reduce_across_ranks(x, all_gather)
    assert len(calls) == 2  # the sizes, then the data
    assert (result["pair"].n, result["pair"].array.tolist(), result["own"][1]) == (2, [400], None)
    assert (result["own"][0].seen, result["stats"].num_seqs) == ({1: 2}, 2)


def test_any_accumulator_is_merged_and_left_alone():
    inputs = [{"c": Confusion(label), "b": Best(label, "mine")} for label in (0, 1, 1)]
    for future in on_ranks(*inputs):
        result = future.result()
        assert (result["c"].counts.tolist(), result["c"].seen) == ([1, 2], {0: 1, 1: 2})
        assert result["b"] == Best(1, "mine")
    assert [x["c"].counts.tolist() for x in inputs] == [[1, 0], [0, 1], [0, 1]]


def test_leaves_are_matched_by_path_and_a_rank_may_have_nothing():
    first, second = on_ranks({"a": 1, "b": np.ones(2), "c": 3}, {"c": None, "b": 0, "a": 10})
    np.testing.assert_equal(first.result(), {"a": 11, "b": np.ones(2), "c": 3})
    np.testing.assert_equal(second.result(), first.result())
    assert list(second.result()) == ["c", "b", "a"]


def test_the_attributes_that_a_subclass_merges_travel():
    class Counted(Stats):
        def merge(self, other):
            self.files += other.files
            return super().merge(other)

    inputs = Counted(), Counted()
    inputs[0].files, inputs[1].files = 1, 2
    assert reduce(*inputs).files == 3


def test_each_rank_keeps_its_own_format():
    formats = [lambda _: "A", lambda _: "B"]
    futures = on_ranks(*(stats_of([1.0], format_str=f) for f in formats))
    assert [future.result().format_str for future in futures] == formats


def test_bleu_is_that_of_the_whole_corpus():
    hypotheses = ["the cat sat on a mat .", "A dog barks at the moon"]
    references = ["the cat sat on the mat .", "a dog barks at the moon too"]
    shards = [BleuStats(lowercase=True) for _ in range(3)]
    for shard, hypothesis, reference in zip(shards[1:], hypotheses, references, strict=True):
        shard.update([hypothesis], [[reference]])
    assert reduce(*shards).score() == corpus_bleu(hypotheses, [references], lowercase=True)


@pytest.mark.parametrize("base", [NumbersDict, Stats, BleuStats])
def test_a_subclass_is_kept(base):
    subclass = type("Mine", (base,), {})
    assert type(reduce(subclass(), subclass())) is subclass


@pytest.mark.parametrize(
    ("good", "bad", "error", "message"),
    [
        (1, "1", TypeError, "rank 1: expected a number, an array, or an object .* found str"),
        ({"a": 1}, {"a": NoMerge()}, TypeError, "rank 1: a: .* found NoMerge, which lacks merge"),
        ({"a": 1}, {}, ValueError, "leaf at a on rank 0 but not on rank 1; .* NumbersDict"),
        (NumbersDict(), {"a": 1}, TypeError, "rank 1 has a container, but rank 0 has a Numbers"),
        ({"a": 1}, {"a": [1]}, TypeError, "at a, rank 1 has a container"),
        ([1], [1, 2], ValueError, r"leaf at \[1\] on rank 1 but not on rank 0"),
        ([Stats()], [None], TypeError, r"at \[0\], rank 1 has a number or array, but rank 0"),
        ({"a": np.ones(3)}, {"a": np.ones(1)}, ValueError, r"a: .* \(3,\) .* \(1,\) on rank 1"),
        ({"a": Best(1)}, {"a": Best(print)}, TypeError, r"rank 1: cannot send a\.score"),
        (Best(1), Best(1, threading.Lock()), TypeError, "rank 1: cannot pickle"),
        ([stats_of([[1, 2]])], [stats_of([[1]])], ValueError, r"\[0\]: rank 1: .* shape"),
        (NumbersDict(), Stats(), TypeError, "rank 1 has a Stats, but rank 0 has a NumbersDict"),
        (NumbersDict(), NumbersDict({"a": print}), TypeError, r"rank 1: cannot send dict\.a"),
        (NumbersDict(), NumbersDict({object(): 1}), TypeError, "rank 1: .* found object"),
        (NumbersDict(), NumbersDict({"a": np.array(["x"])}), TypeError, "'a' .* array of <U1"),
        (NumbersDict(), NumbersDict({"a": "1"}), TypeError, "'a' across ranks: .* found a str"),
        (NumbersDict(np.ones(2)), NumbersDict(np.ones(3)), ValueError, "the broadcast values"),
        (stats_of([[1, 2]]), stats_of([[1]]), ValueError, r"rank 1: .* shape \(2,\)"),
        (BleuStats(), BleuStats(lowercase=True), ValueError, "rank 1: .* lowercase"),
    ],
)
def test_one_bad_input_fails_on_every_rank(good, bad, error, message):
    for future in on_ranks(good, bad, good):
        with pytest.raises(error, match=message):
            future.result()


def test_an_unforeseen_error_fails_on_every_rank_too():
    cycle = []
    cycle.append(cycle)
    first, second = (f.exception() for f in on_ranks(NumbersDict(), NumbersDict({"a": cycle})))
    assert type(first) is type(second) is ValueError and str(first) == str(second)
    assert "contains itself" in str(second.__cause__)


def test_without_a_group_numbers_are_copied():
    key = object()
    x = NumbersDict(numbers_dict={key: np.zeros(2)}, broadcast_value=1)
    result = reduce_across_ranks(x, None)
    result.dict[key] += 1
    result["new"] = 1
    assert (list(x.keys()), x[key].tolist(), result.value) == ([key], [0, 0], 1)


def test_without_a_group_accumulators_are_copied():
    lock = threading.Lock()  # cannot be copied, and neither can what holds it
    stats, bleu = stats_of([1], format_str=functools.partial(max, default=lock)), BleuStats()
    reduce_across_ranks(stats, None).collect([2])
    reduce_across_ranks(bleu, None).update(["a"], [["a"]])
    assert (stats.num_seqs, bleu.score().sys_len) == (1, 0)
    with pytest.raises(TypeError, match=r"name: .* found str"):
        reduce_across_ranks({"name": "test"}, None)


def test_without_a_group_a_tree_is_copied():
    x = {"confusion": Confusion(1), "sums": [np.zeros(2), 0.5, None]}
    result = reduce_across_ranks(x, None)
    result["confusion"].merge(Confusion(0))
    result["sums"][0] += 1
    assert (x["confusion"].counts.tolist(), x["sums"][0].tolist()) == ([0, 1], [0, 0])
    assert (result["confusion"].counts.tolist(), result["sums"][1:]) == ([1, 1], [0.5, None])


@pytest.mark.parametrize("collective", [reduce_across_ranks, gather])
def test_a_forgotten_group_is_refused(monkeypatch, collective):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    assert collective(7, None) in (7, [7])
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match=r"2 ranks, found none.*init_process_group"):
        collective(7, None)


Example = namedtuple("Example", "loss text")


class Errors:
    """Keeps its state as it gets it, and relies on the types of its containers."""

    def __init__(self, *examples):
        self.counts = defaultdict(lambda: defaultdict(int))
        self.latest = deque(examples, maxlen=2)
        for example in examples:
            self.counts[example.text][example.loss] += 1

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)

    def merge(self, other):
        self.latest.extend(other.latest)
        for text, counts in other.counts.items():
            for loss, count in counts.items():
                self.counts[text][loss] += count


def test_a_state_arrives_in_the_containers_that_merge_needs():
    for future in on_ranks(Errors(Example(1, "a")), Errors(Example(2, "a"), Example(3, "b"))):
        errors = future.result()
        assert errors.counts == {"a": {1: 1, 2: 1}, "b": {3: 1}}
        assert [example.loss for example in errors.latest] == [2, 3]


def test_a_numbers_dict_with_its_own_merge_is_not_summed():
    class Peaks(NumbersDict):
        def merge(self, other):
            self.dict = NumbersDict.max([self, other]).dict

    assert reduce(Peaks({"memory": 3}), Peaks({"memory": 5}))["memory"] == 5


def test_masked_values_and_objects_in_a_state_are_refused():
    with pytest.raises(ValueError, match="rank 1: cannot send hits: expected no masked values"):
        reduce({"hits": np.ones(2)}, {"hits": np.ma.array([1, 2], mask=[0, 1])})
    errors = Errors()
    errors.lengths = Stats()
    with pytest.raises(TypeError, match=r"lengths: .* found Stats; put its state there"):
        reduce(errors, errors)


def shared(value, mesh):
    """Stand in for an array that is replicated on the ranks from `mesh` on."""
    array = np.array(value).view(GlobalTotal)
    array.mesh = mesh
    return array


def test_a_replicated_array_counts_once_for_each_mesh():
    assert total(shared(5, 0), shared(5, 0), shared(7, 2), shared(7, 2), 100) == 112
    assert total(None, shared(5, 0), shared(5, 0)) == 5


@pytest.mark.parametrize("add", [NumbersDict.merge, NumbersDict.__iadd__, NumbersDict.__sub__])
@pytest.mark.parametrize("order", [1, -1])
def test_a_total_of_replicated_and_own_values_is_refused(add, order):
    first, second = [{"n": shared(8.0, 0)}, {"n": 1.0}][::order]
    mixed, restored = add(NumbersDict(first), second), NumbersDict()
    restored.load_state_dict(mixed.state_dict())
    for later in mixed, restored, -mixed / 2, mixed + {"n": shared(1, 0)}, mixed["n"]:
        with pytest.raises(ValueError, match="found a sum of both"):
            reduce(later, later)


def test_a_replicated_total_may_start_at_zero_and_be_scaled_alike():
    totals = NumbersDict({"n": 0}).merge({"n": shared(8.0, 0)})
    assert reduce(totals / 2, totals / 2)["n"] == 4
    with pytest.raises(ValueError, match="copies differ"):
        reduce(totals / 2, totals / 3)


def test_an_accumulator_of_replicated_arrays_counts_once():
    whole = [stats_of(shared([1, 3], 0)) for _ in range(2)]
    merged = Stats().merge(whole[0])
    assert reduce(*whole, merged, stats_of([5])).total_data_len == 3
    inputs = [Confusion(0) for _ in range(3)]
    for confusion in inputs:
        confusion.counts, confusion.seen = shared([4, 0], 0), Counter()
    assert reduce(*inputs).counts.tolist() == [4, 0]


def test_an_accumulator_that_mixes_replicated_and_own_data_is_refused():
    confusion = Confusion(0)
    confusion.counts, confusion.seen = shared([4, 0], 0), Counter([1])
    for mixed in confusion, stats_of(shared([1], 0), [2]):
        with pytest.raises(ValueError, match=r"rank 0: .* found both in one"):
            reduce(mixed, mixed)


plain_trees = st.recursive(
    numbers | st.text() | st.binary() | st.booleans(),
    lambda trees: st.lists(trees, max_size=3) | st.dictionaries(keys, trees, max_size=3),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.lists(plain_trees, min_size=1, max_size=3))
def test_every_rank_gathers_every_tree(trees):
    for future in on_ranks(*trees, collective=gather):
        assert repr(future.result()) == repr(trees)


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((0, 3), np.float16),
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array(["a\n", "né"]),
        np.array([b"\n\0a"]),
        np.array(["2026-01-01"], "M8[D]"),
        np.array([[1, 2], [3]], object),
        np.array([[1], [2, 3]], object)[:1],
        np.array(True),
    ],
)
def test_gathered_arrays_are_as_they_were(array):
    for future in on_ranks({"x": array}, {"x": np.ones(1), "y": array}, collective=gather):
        first, second = future.result()
        for found in first["x"], second["y"]:
            np.testing.assert_array_equal(found, array, strict=True)
            assert found.flags.writeable and found.flags.aligned


def test_a_gathered_bfloat16_array_keeps_its_dtype():
    array = np.array([1.5, -3e30], pytest.importorskip("ml_dtypes").bfloat16)
    np.testing.assert_array_equal(gather(array, None)[0], array, strict=True)


def test_gathered_records_take_the_type_of_this_ranks_own():
    records = [Example(1, "a")], [Example(2, "b"), Example(3, "c")]
    for future in on_ranks(*records, collective=gather):
        assert [example.text for part in future.result() for example in part] == ["a", "b", "c"]


def test_what_one_rank_cannot_send_fails_the_gather_on_all():
    for future in on_ranks(["a"], ["b", print], collective=gather):
        with pytest.raises(TypeError, match=r"rank 1: cannot send \[1\]"):
            future.result()
