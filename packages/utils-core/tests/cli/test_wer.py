import json
from pathlib import Path

import pytest

from utilspace.core import WerStats, corpus_wer, paired_bootstrap

pytest.importorskip("rapidfuzz")

TEXTS = {
    "ref": ["the cat sat on the mat", "", "it was very late", "good night"],
    "old": ["The cat sat on a mat", "uh", "it was late", "good night"],
    "new": ["the cat sat on a mat", "", "it was very late", "good night"],
}


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)

    def run(arguments, code=0, **files):
        for name, lines in (TEXTS | files).items():
            Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        found, out, err = command("wer", *arguments.split())
        assert found == code
        if code:
            assert (out, err.count("\n")) == ("", 1)
        if "--json" in arguments and not code:
            return json.loads(out)
        return out + err

    return run


@pytest.mark.parametrize(
    ("flags", "options"), [("", {}), ("--unit char -lc", {"unit": "char", "lowercase": True})]
)
def test_one_system(run, flags, options):
    wer = corpus_wer(TEXTS["old"], TEXTS["ref"], **options)
    assert run(f"ref -i old {flags}") == f"{wer}\n{wer.signature}\n"
    assert run(f"ref -i old {flags} --json") == {"system": "old", **vars(wer)}


def test_several_systems(run):
    assert run("ref -i old new").splitlines()[:3] == [
        "system    WER  sub  del  ins  ref_len",
        "old     33.33    2    1    1       12",
        "new      8.33    1    0    0       12",
    ]
    _, test = paired_bootstrap([TEXTS["old"], TEXTS["new"]], TEXTS["ref"], metric=WerStats())
    _, found = run("ref -i old new --paired-bs --json")
    assert (found["high"], found["p_value"]) == (test.high, test.p_value)


def test_ids_pair_lines_in_any_order(run):
    ref = [f"u{n} {line}".strip() for n, line in enumerate(TEXTS["ref"])]
    old = [f" u{n}\t{line}" for n, line in enumerate(TEXTS["old"])]
    for flags in "", "--unit char", "--paired-bs":
        with_ids = run(f"ref -i old --ids {flags}", ref=ref, old=["", *reversed(old)])
        assert with_ids == run(f"ref -i old {flags}")


@pytest.mark.parametrize(
    ("ref", "old", "message"),
    [
        ("a b c", "b", "old lacks ids of ref: 'a', 'c' ("),
        ("a b", "a x", "old lacks ids of ref: 'b'; ref lacks ids of old: 'x'"),
        ("a b", "a b a", "old: expected each id once, found 'a' (again on line 3)"),
        ("a a", "a", "ref: expected each id once"),
        ("a b c d e f g h i j k l", "", "'j' and 2 more"),
        ("", "", "nothing to score"),
    ],
)
def test_ids_that_do_not_fit(run, ref, old, message):
    assert message in run("ref -i old --ids", code=1, ref=ref.split(), old=old.split())


def test_show_errors(run):
    report = """\
line 1
REF: the cat sat on the mat
HYP: The cat sat on a   mat
     S              S

line 2
REF: **
HYP: uh
     I

line 3
REF: it was very late
HYP: it was **** late
            D

commonest errors in old
count  error         reference  hypothesis
    1  substitution  the        The
    1  substitution  the        a
    1  deletion      very
    1  insertion                uh

"""
    assert run("ref -i old --show-errors") == report + run("ref -i old")


def test_errors_are_named_by_id_and_system_and_can_be_seen(run):
    files = {"ref": ["u1 中 文\u200b"], "old": ["u1 a文"], "new": ["u1 中 文\u200b"]}
    report = run("ref -i old new --ids --unit char --show-errors", **files)
    assert report.startswith(
        "u1 in old\nREF: 中 ␣ 文 \\u200b\nHYP: a  * 文 ******\n     S  D    D\n"
    )
    assert "in new" not in report


def test_the_commonest_errors_of_a_long_text(run):
    ref = [" ".join(f"w{n}" for n in range(size)) for size in range(1, 41)] * 11
    lines = run("ref -i old --show-errors", ref=ref, old=[""] * 440).splitlines()
    assert "line 440" in lines and max(map(len, lines)) <= 100
    table = [line.split() for line in lines[lines.index("commonest errors in old") + 2 : -3]]
    assert table == [[str(11 * (40 - n)), "deletion", f"w{n}"] for n in range(10)]


def test_no_report_of_files_that_do_not_fit(run):
    message = run("ref -i old --show-errors", code=1, ref=["a"] * 500, old=["b"] * 501)
    assert "old has 501 sentences but ref has 500" in message


@pytest.mark.parametrize("ref", ["火车晚点了十分钟", "火车 晚点 了 十 分钟"])
def test_unsegmented_chinese_needs_a_unit(run, ref):
    files = {"ref": [ref], "old": ["火车晚点了五分钟"]}
    assert "try --unit char, or add --force" in run("ref -i old -q", code=1, **files)
    assert run("ref -i old --unit word -b", **files).startswith("100.0\nutilspace: hint:")
    assert run("ref -i old --force -b", **files) == "100.0\n"
    assert "hint" not in run("ref -i old --unit char", **files)


def test_a_system_that_answers_in_another_script_is_scored(run):
    assert run("ref -i old -b", ref=["good night"], old=["火车晚点了五分钟"]) == "100.0\n"


def test_case_and_punctuation_get_a_hint_and_an_option(run):
    files = {"ref": ["HE LEFT ON TRAIN ONE"], "old": ["He left, on train two."]}
    assert "try --normalize basic" in run("ref -i old", **files)
    assert run("ref -i old --normalize basic -b", **files) == "20.0\n"
    assert "HYP: he left on train two\n" in run(
        "ref -i old --normalize basic --show-errors", **files
    )


@pytest.mark.parametrize(
    ("ref", "old", "hint"),
    [
        ("sp\xe4t", "spa\u0308t", "old is not in Unicode's normal form NFC"),
        ("10\xa0km", "10 km", "ref has tabs, no-break spaces"),
        ("a b", "a\tb", "old has tabs"),
    ],
)
def test_a_hint_for_differences_that_cannot_be_seen(run, ref, old, hint):
    assert hint in run("ref -i old", ref=[ref], old=[old])
    assert "hint" not in run("ref -i old", ref=[ref] + ["a"] * 9, old=[old] + ["a"] * 9)


@pytest.mark.parametrize("arguments", ["ref --show-errors --json", "ref --unit phone", "ref old"])
def test_wrong_usage(run, arguments):
    assert "--help" in run(arguments, code=2)


@pytest.mark.parametrize(
    ("pattern", "ids"),
    [
        ("utt{} good night", "1"),
        ("19-198-000{} good night", "123"),
        ("00{} good night", "123"),
        ("{}_george\tgood night", "123"),
        ("anna{} good night", "abcdefghijklmnopqrst"),
        ("{} good night", range(20)),
        ("{} good night", "123"),
        ("{}.wav good night", [7, 31, 12]),
        ("{} good night", "ABC"),
        ("utt{} good night", "abc"),
        ("spk-{} good night", ["ann", "bob", "eve", "joe", "kim", "sam"]),
        ("good night (anna-00{})", "1"),
        ("good night({})", "ab"),
    ],
)
def test_ids_are_not_scored_as_text(run, pattern, ids):
    ref = [pattern.format(key) for key in ids]
    old = [line.replace("night", "day") for line in ref]
    assert "try --ids, or add --force" in run("ref -i old -q", code=1, ref=ref, old=old)
    assert run("ref -i old -b --ids", ref=ref, old=old[::-1]) == "50.0\n"
    forced = json.loads(run("ref -i old -f json --force -q", ref=ref, old=old))
    assert forced["score"] == corpus_wer(old, ref).score


def test_ids_in_one_file_or_with_a_slip_are_refused_too(run):
    ref = [f"u{n} good night" for n in range(10)]
    assert "lines of ref seem" in run("ref -i old", code=1, ref=ref, old=["good night"] * 10)
    assert "try --ids" in run("ref -i old", code=1, ref=[*ref, "u1 again"], old=ref)


@pytest.mark.parametrize(
    "lines",
    [
        ["1 2", "30 4"],
        ["mp3 file", "mp3 player"],
        ["b12", "yes"],
        ["COVID-19 spreads"],
        ["AB123", "CD456"],
        ["w1 w5 w2", "w3 w4"],
        ["yes (laughs)", "no (laughs)"],
        ["yes (laughs)"],
        ["1 2 3", "4 5 6", "7 8 9"],
        ["a b c", "b c d", "c d e"],
        ["it rains", "is that so", "in time", "if only"],
        ["the end", "then go", "there now", "they left"],
        ["I came", "we saw", "you won", "he left", "she ran", "it fell", "12 stayed"],
    ],
)
def test_text_that_only_resembles_ids_is_scored(run, lines):
    assert run("ref -i old -b", ref=lines, old=lines) == "0.0\n"


@pytest.mark.parametrize(
    "ref",
    [
        [";; a comment", "good (uh) night (u1)", "", "(u2)"],
        ["\t( u2 ) ", "good\t(uh) night\t(u1)"],
        ["u2", "u1 good (uh) night"],
    ],
)
def test_either_layout_pairs_with_the_other(run, ref):
    for old in ["u1 good (uh)", "u2 (sighs)"], ["(sighs) (u2)", "good (uh) (u1)"]:
        assert "(sub = 0 del = 1 ins = 1 hits = 2 " in run("ref -i old --ids", ref=ref, old=old)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("c", "ref, line 3: expected an (id) at the end"),
        ("c (u1)", "'u1' (again on line 3)"),
        ("{ um / uh / @ } (u3)", "line 3: sclite's alternatives"),
    ],
)
def test_sclite_files_that_cannot_be_read(run, line, message):
    lines = ["a (u1)", "b (u2)", line]
    assert message in run("ref -i old --ids", code=1, ref=lines, old=["a (u1)"])


@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize(
    "saved",
    [["u1\tgood\tnight", "u2\tit\tis late\t"], ["\ufeffu1 good night", "\ufeffu2 it is late"]],
    ids=["tabs", "joined by cat"],
)
def test_kaldi_files_as_saved_score_as_clean_ones(run, saved, unit):
    ref = ["u2 it was late", "u1 good night"]
    arguments = f"ref -i old --ids --unit {unit}"
    clean = run(arguments, ref=ref, old=["u1 good night", "u2 it is late"])
    assert run(arguments, ref=ref, old=saved) == clean
