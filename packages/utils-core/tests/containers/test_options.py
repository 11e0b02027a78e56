import pytest

from utilspace.core import CollectionReadCheckCovered


def test_reads_are_recorded():
    source = {"used": 1, "got": None, "tpyo": 3}
    options = CollectionReadCheckCovered(source)
    assert (options["used"], options.get("got", 5), options.get("absent", 5)) == (1, None, 5)
    with pytest.raises(KeyError):
        options["absent"]
    assert ("tpyo" in options, 3 in options, len(options)) == (True, False, 3)
    assert options.collection is source
    assert options.got_items == {"used", "got"}
    with pytest.raises(AssertionError, match=r"\['tpyo'\] were never read"):
        options.assert_all_read()
    assert list(options) == [1, None, 3]
    options.assert_all_read()


def test_a_key_added_later_must_be_read_but_leaves_the_truth():
    options = CollectionReadCheckCovered({})
    options.collection["late"] = 1
    assert repr(options) == "CollectionReadCheckCovered({'late': 1}, truth_value=False)"
    with pytest.raises(AssertionError, match="late"):
        options.assert_all_read()


@pytest.mark.parametrize(
    ("value", "truth", "collection"),
    [(True, True, {}), (False, False, {}), ({}, False, {}), ({"a": 0}, True, {"a": 0})],
)
def test_from_bool_or_dict(value, truth, collection):
    options = CollectionReadCheckCovered.from_bool_or_dict(value)
    assert (options.truth_value, bool(options), options.collection) == (truth, truth, collection)


def test_from_bool_or_dict_refuses_the_rest():
    with pytest.raises(TypeError, match="found int"):
        CollectionReadCheckCovered.from_bool_or_dict(1)
