import contextlib
import pickle
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.core import FunctionCall, parse_function_call


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("  f\n", {}),
        ("f()", {}),
        ("f( \n)", {}),
        ("f( 0.9 )", {"": "0.9"}),
        ("f( a = -1e-3,b=1|2 )", {"a": "-1e-3", "b": "1|2"}),
        ("f(a=,\n  b=2)", {"a": "", "b": "2"}),
        ("f(a='90s, b=\"x\"y, c=J.'s)", {"a": "'90s", "b": '"x"y', "c": "J.'s"}),
        ("f(g(x=1))", {"": "g(x=1)"}),
        ("f(a=g(1, b=2), c=[3, {4: 5}])", {"a": "g(1, b=2)", "c": "[3, {4: 5}]"}),
        ("f(sep=',', end=\")=\", none='')", {"sep": "','", "end": '")="', "none": "''"}),
        ("f(a=it's, b=dogs', c=5\")", {"a": "it's", "b": "dogs'", "c": '5"'}),
        ("f(a='it's, then', b=\"'\")", {"a": "'it's, then'", "b": '"\'"'}),
        ("f(a=['(', x+\",\"])", {"a": "['(', x+\",\"]"}),
        (r'f(a="C:\", b="D:\")', {"a": r'"C:\"', "b": r'"D:\"'}),
        (r'f(a="say \"x, y\"", b="z")', {"a": r'"say \"x, y\""', "b": '"z"'}),
    ],
)
def test_arguments(text, arguments):
    call = parse_function_call(text)
    assert (call.name, list(call.arguments.items())) == ("f", list(arguments.items()))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "NAME"),
        ("(1)", "NAME"),
        ("a b", "NAME"),
        ("f(a=1", "NAME"),
        ("f(a=1) junk", "nothing after"),
        ("f(1, 2)", "only argument"),
        ("f(1, a=2)", "only argument"),
        ("f(a=1, 2)", "only argument"),
        ("f(a=1,)", "only argument"),
        ("f(a=1, a=2)", "'a' is repeated"),
        ("f(a=b=c)", "second '='"),
        ("f(a=1))", "closes no bracket"),
        ("f(a)(b)", "closes no bracket"),
        ("f(a=[1})", "closes no bracket"),
        ("f(a=(1)", "')' is missing"),
    ],
)
def test_malformed_calls(text, reason):
    with pytest.raises(RuntimeError) as caught:
        parse_function_call(text)
    assert str(caught.value) == f'Could not parse function call "{text}"'
    assert reason in str(caught.value.__cause__)


def test_only_text_is_taken():
    with pytest.raises(TypeError, match="found bytes"):
        parse_function_call(b"f")


names = st.text("aZ_9é", min_size=1, max_size=3)
values = st.recursive(
    names | st.text("a ,=()[{'\\\n", max_size=5).map('"{}"'.format),
    lambda inner: st.builds(
        lambda form, parts: form.format(", ".join(parts)),
        st.sampled_from(["[{}]", "{{{}}}", "g(k={})"]),
        st.lists(inner, max_size=3),
    ),
    max_leaves=4,
)


@given(names, st.dictionaries(names, values, max_size=3), st.sampled_from(["", " ", "\n\t"]))
def test_a_written_call_reads_back(name, arguments, gap):
    body = ",".join(f"{gap}{key}{gap}={gap}{value}{gap}" for key, value in arguments.items())
    call = parse_function_call(f"{gap}{name}({body}){gap}")
    assert (call.name, call.arguments) == (name, arguments)


@settings(max_examples=300)
@given(st.text("ab =,()[]'\"\\", max_size=12))
def test_any_text_is_refused_or_loses_nothing(body):
    with contextlib.suppress(RuntimeError):
        arguments = parse_function_call(f"f({body})").arguments
        kept = "".join(key + value for key, value in arguments.items())
        layout = str.maketrans("", "", " =,")
        assert kept.translate(layout) == body.translate(layout)


@pytest.mark.parametrize(
    ("template", "opening", "closing", "parses"),
    [
        ("f(a={}1)", " ", " ", True),
        ("f(a=1{}b)", " ", " ", True),
        ("f({}", " ", " ", False),
        ("f{}x", " ", " ", False),
        ("{} x", "f", "f", False),
        ("f({})", "(", ")", True),
        ("f({})", " 'a", "", True),
        ("f({}x", ")", ")", False),
    ],
)
def test_long_runs_do_not_blow_up(template, opening, closing, parses):
    text = template.format(opening * 10**5 + closing * 10**5)
    start = time.process_time()
    with contextlib.nullcontext() if parses else pytest.raises(RuntimeError):
        assert len(parse_function_call(text).arguments) == 1
    assert time.process_time() - start < 5  # a pass per character would take minutes


def test_lookups():
    call = FunctionCall("f", {"mu": "0.5", "zero": "0", "kind": "fast", "blank": ""})
    assert (call.has_key("mu"), call.has_key("nu")) == (True, False)
    assert (call.get_value("mu"), call.get_value("nu")) == ("0.5", "")
    assert [call.as_scalar(key, 2.0) for key in ("mu", "zero", "nu", "blank")] == [0.5, 0, 2, 2]
    assert [call.as_string(key, "slow") for key in ("kind", "nu")] == ["fast", "slow"]
    with pytest.raises(ValueError, match="\"kind\" of f, found 'fast'"):
        call.as_scalar("kind", 1.0)


def test_only_a_lone_positional_value_answers_to_any_key():
    call = parse_function_call("Momentum(0.9)")
    assert (call.as_scalar("mu"), call.as_string("nu"), call.has_key("mu")) == (0.9, "0.9", False)
    assert FunctionCall("f", {"": "1", "a": "2"}).get_value("b") == ""


def test_a_false_default_is_a_default():
    call = parse_function_call("f")
    assert (call.as_scalar("a", 0), call.as_string("a", "")) == (0, "")


@pytest.mark.parametrize("method", [FunctionCall.as_scalar, FunctionCall.as_string])
@pytest.mark.parametrize("default", [(), (None,)])
def test_without_a_default(method, default):
    with pytest.raises(RuntimeError, match=r'^Could not find an argument named "a"$'):
        method(parse_function_call("f"), "a", *default)


def test_pickles_name_no_private_module():
    data = pickle.dumps(parse_function_call("f(a=1)"))
    assert b"_text" not in data
    assert repr(pickle.loads(data)) == "FunctionCall('f', {'a': '1'})"
