from utilspace.core import long, unicode


def test_the_aliases_are_the_builtins():
    assert (long, unicode) == (int, str)
