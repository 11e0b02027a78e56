import gzip
import io
import json
import os
import sys
from pathlib import Path

import pytest

from utilspace.core import corpus_bleu, corpus_chrf, paired_bootstrap
from utilspace.core._cli import text_inputs

TEXTS = {
    "ref": ["Die Katze saß auf der Matte.", "", "Es war sehr spät."],
    "ref2": ["Eine Katze saß auf einer Matte.", "Ja.", "Es war spät."],
    "old": ["die Katze saß auf einer Matte.", "", "Es war spät."],
    "new": ["Die Katze saß auf der Matte!", "Ja.", "Es war sehr spät."],
}
OLD = "\n".join(TEXTS["old"]) + "\n"
EXPECTED = corpus_bleu(TEXTS["old"], [TEXTS["ref"]])


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for name, lines in TEXTS.items():
        Path(name).write_text("\n".join(lines) + "\n", "utf-8")

    def run(arguments, stdin=b"", code=0, name="bleu", hint=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)) if stdin else None)
        found, out, err = command(name, *arguments.split())
        assert found == code
        if code:
            assert (out, err.count("\n")) == ("", 1)
            return err
        assert hint in err and bool(hint) == bool(err)
        return json.loads(out) if "--json" in arguments else out

    return run


def test_one_system(run):
    assert run("ref -i old") == f"{EXPECTED}\n{EXPECTED.signature}\n"
    assert run("ref -i old --json") == {"system": "old", **vars(EXPECTED)}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--lowercase", {"lowercase": True}),
        *((f"--tokenize {name}", {"tokenize": name}) for name in ("none", "char", "intl", "zh")),
        ("--smooth-method add-k --smooth-value 2", {"smooth_method": "add-k", "smooth_value": 2}),
    ],
)
def test_options_and_several_references(run, flags, options):
    expected = corpus_bleu(TEXTS["old"], [TEXTS["ref"], TEXTS["ref2"]], **options)
    assert run(f"ref ref2 -i old --json {flags}") == {"system": "old", **vars(expected)}


def test_several_systems(run):
    assert run("ref -i old -i new --json") == [run(f"ref -i {n} --json") for n in ("old", "new")]
    assert run("ref -i old new").splitlines() == [
        "system   BLEU           precisions     BP",
        "old     25.92  81.8/55.6/14.3/10.0  0.913",
        "new     82.74  78.6/81.8/87.5/83.3  1.000",
        EXPECTED.signature,
    ]


def test_paired_bootstrap(run):
    tests = paired_bootstrap([TEXTS["old"], TEXTS["new"]], [TEXTS["ref"]], n_samples=99, seed=3)
    arguments = "ref -i old new --paired-bs --paired-bs-n 99 --seed 3"
    for found, name, test in zip(run(f"{arguments} --json"), ("old", "new"), tests, strict=True):
        fields = dict(vars(test))
        assert found == {"system": name, **vars(fields.pop("bleu")), **fields}
    heading, old, new, signature = run(arguments).splitlines()
    assert heading.split() == ["system", "BLEU", "95%", "interval", "p-value"]
    assert old.split()[2:] == [f"{tests[0].low:.2f}", "to", f"{tests[0].high:.2f}", "baseline"]
    assert float(new.split()[-1]) == tests[1].p_value
    assert "|bs:99|seed:3|" in signature
    assert run("ref -i old --paired-bs --json")["p_value"] is None


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    "data",
    [
        OLD.encode(),
        OLD.encode("utf-8-sig"),
        OLD.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + OLD).encode("utf-16-be"),
        OLD.removesuffix("\n").encode(),
        *(OLD.replace(" ", space).encode() for space in "\r\f\v\x85\u2028"),
    ],
)
def test_files_as_people_save_them(run, data, pack):
    Path("saved").write_bytes(pack(data))
    assert run("ref -i saved --json")["score"] == EXPECTED.score
    assert run("ref --json", stdin=pack(data))["score"] == EXPECTED.score


def test_a_reference_from_standard_input(run):
    assert run("- -i old new", stdin=Path("ref").read_bytes()) == run("ref -i old new")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (OLD.encode() + b"\n", "bad has 4 sentences but ref has 3;"),
        (b"a\n" * 1000, "bad has 1000 sentences but ref has 3;"),
        (b"", "bad has 0 sentences but ref has 3;"),
        (b"a\rb\rc\r", "only LF or CRLF ends a line"),
        ("a\nb\nspät\n".encode("latin-1"), "bad: 0xe4 is not valid UTF-8"),
        (gzip.compress(OLD.encode(), mtime=0)[:-9], "bad: the gzip data is damaged"),
        (gzip.compress(OLD.encode(), mtime=0)[:-8] + bytes(8), "bad: the gzip data is damaged"),
        (gzip.compress(b"", mtime=0)[:10] + b"\xff" * 20, "bad: the gzip data is damaged"),
    ],
    ids=range(8),
)
def test_bad_files(run, data, message):
    Path("bad").write_bytes(data)
    assert message in run("ref -i bad", code=1)


def test_an_error_never_goes_to_standard_output(run, monkeypatch, command):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        assert command("bleu", "ref", "-i", "missing") == (1, "", "")


def test_nothing_to_read(run):
    Path("empty").touch()
    assert "nothing to score" in run("empty -i empty", code=1)
    assert "missing: No such file" in run("missing -i old", code=1)
    assert "standard input is closed" in run("ref", code=1)


@pytest.mark.parametrize(
    "arguments",
    [
        "-",
        "ref -i - -",
        "ref --tokenize spm",
        "ref --paired-bs-n 0",
        "ref --seed -1",
        "ref --smooth-method floor --smooth-value nan",
        "ref -m ter",
        "ref -m chrf --char-order 0",
        "ref -l en",
        "ref -l en-ja",
        "ref -w -1",
        "ref -b --paired-bs",
        "ref --json -f text",
    ],
)
def test_wrong_usage(run, arguments):
    assert "utilspace bleu --help" in run(arguments, code=2)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("-lc", {"lowercase": True}),
        ("--char-order 4 --word-order 2 --beta 1", {"char_order": 4, "word_order": 2, "beta": 1}),
    ],
)
def test_chrf(run, flags, options):
    chrf = corpus_chrf(TEXTS["old"], [TEXTS["ref"], TEXTS["ref2"]], **options)
    assert run(f"ref ref2 -i old {flags}", name="chrf") == f"{chrf}\n{chrf.signature}\n"
    assert run(f"ref ref2 -i old {flags} --json", name="chrf") == {"system": "old", **vars(chrf)}


def test_both_metrics_from_one_pass_over_standard_input(run):
    bleu, chrf = run("ref -m chrf bleu -lc --json", stdin=OLD.encode(), hint="--chrf-lowercase")
    assert (bleu["name"], chrf["name"]) == ("BLEU", "chrF2")
    assert bleu["score"] == corpus_bleu(TEXTS["old"], [TEXTS["ref"]], lowercase=True).score
    assert chrf["score"] == corpus_chrf(TEXTS["old"], [TEXTS["ref"]]).score  # as in sacreBLEU
    tables = [run("ref -i old new", name=name) for name in ("bleu", "chrf")]
    assert run("ref -i old new -m bleu chrf") == "\n".join(tables)
    assert tables[1].split()[:4] == ["system", "chrF2", "precision", "recall"]


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ("-b", "25.9\n"),
        ("-b -w 0", "26\n"),
        ("new -b", "[\n25.9,\n82.7\n]\n"),
        ("new -b -w 2 -f text", "25.92\n82.74\n"),
        ("-b --confidence", "25.9 (μ = "),
        ("-w 1 -f text", "BLEU = 25.9 81.8/"),
        ("-w 1 -f json", '{\n  "system": "old",\n  "score": 25.9,'),
    ],
)
def test_forms_of_output(run, flags, start):
    assert run(f"ref -i old {flags}").startswith(start)


def test_latex(run):
    Path("new").rename("new_1")
    assert run("ref -i old new_1 -f latex").splitlines()[2:6] == [
        r"system & BLEU & precisions & BP \\",
        r"\midrule",
        r"old & 25.92 & 81.8/55.6/14.3/10.0 & 0.913 \\",
        r"new\_1 & 82.74 & 78.6/81.8/87.5/83.3 & 1.000 \\",
    ]


def test_confidence_is_the_bootstrap_without_p_values(run):
    expected = run("ref -i old --paired-bs --paired-bs-n 50 --json")
    del expected["p_value"]
    assert run("ref -i old --confidence --confidence-n 50 --json") == expected
    assert run("ref -i old --confidence").splitlines()[0].endswith("95% interval")


@pytest.mark.parametrize(
    ("flags", "tokenize"), [("-l en-zh", "zh"), ("-l zh-en", "13a"), ("-l en-ja -tok char", "char")]
)
def test_the_language_pair_chooses_the_tokeniser(run, flags, tokenize):
    assert f"|tok:{tokenize}|" in run(f"ref -i old {flags}")


@pytest.mark.parametrize(
    ("line", "flags", "hint"),
    [
        ("今天下午图书馆不开门。", "-tok 13a", "try --tokenize zh"),
        ("今天下午图书馆不开门。", "--force", ""),
        ("今天下午图书馆不开门。", "-l en-zh", ""),
        ("你好", "-tok intl", "look like Chinese"),
        ("今天下午图书馆不开门。", "-tok zh", ""),
        ("今天下午图书馆不开门。", "-m chrf", ""),
        ("今天下午图书馆不开门。", "-m chrf --word-order 2", "try --word-order 0"),
        ("今天 下午 图书馆 不 开门 。", "-tok none", ""),
        ("図書館は今日の午後は休みです。", "-tok zh", "look like Japanese"),
        ("วันนี้ห้องสมุดปิดตอนบ่าย", "-tok char", ""),
        ("The sign on the door said 今天不开门.", "", ""),
    ],
)
def test_a_hint_for_scripts_without_spaces(run, line, flags, hint):
    Path("text").write_text(line, "utf-8")
    run(f"text -i text {flags}", hint=hint)


@pytest.mark.parametrize(
    ("text", "flags", "remedy"),
    [
        ("今天下午图书馆不开门。", "-q", "try --tokenize zh"),
        ("図書館は今日の午後は休みです。", "-m chrf bleu", "try --tokenize char"),
        ("วันนี้ห้องสมุดปิดตอนบ่าย พรุ่งนี้เปิดตามปกติ", "-l en-th", "try --tokenize char"),
        ("u1 Good night.\nu2 It was late.", "-m chrf", "cut them off"),
    ],
)
def test_text_that_would_get_a_wrong_score_is_refused(run, text, flags, remedy):
    Path("text").write_text(text, "utf-8")
    assert f"{remedy}, or add --force" in run(f"text -i text {flags}", code=1)
    assert run(f"text -i text {flags} --force -b")


@pytest.mark.parametrize("line", ["Es war spät .", "Es war sp@@ ät.", "\u2581Es \u2581war"])
def test_a_hint_for_tokenised_hypotheses(run, line):
    Path("text").write_text(f"{line}\n" * 3, "utf-8")
    run("ref -i old text", hint="text seems to be tokenised")
    for arguments in "ref -i text --force", "ref -i text -tok none", "text -i old":
        run(arguments)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(text_inputs, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("utilspace.core._cli.progress._SECONDS_BETWEEN_DRAWS", 0)


def shown_on_a_terminal(action):
    primary, secondary = os.openpty()
    with open(primary, "rb", 0) as screen, open(secondary, "w") as terminal:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "stderr", terminal)
            action()
        print("END", end="", file=terminal, flush=True)
        shown = b""
        while not shown.endswith(b"END"):
            shown += screen.read(4096)
    return shown.decode().removesuffix("END").split("\r")


def test_progress_is_drawn_and_wiped(run, impatient):
    _, reading, resampling, wiped, _ = shown_on_a_terminal(lambda: run("ref -i old --paired-bs"))
    assert reading.startswith("3 lines [") and resampling.startswith("resampling [")
    assert wiped.isspace()


def test_progress_of_pipes_is_a_count(run, impatient):
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write(OLD.encode())
        shown = shown_on_a_terminal(lambda: run(f"/dev/fd/{reader}", stdin=OLD.encode()))
    assert shown[1] == "3 lines"


def test_no_progress_in_a_short_run(run, monkeypatch):
    monkeypatch.setattr(text_inputs, "_QUIET_SECONDS", 1000)
    assert shown_on_a_terminal(lambda: run("ref -i old")) == [""]


def test_no_progress_in_a_log(run, impatient):
    assert run("ref -i old --paired-bs").startswith("system")


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("-s floor -sv 0.3 --force", "--smooth-method floor --smooth-value 0.3"),
        ("-m chrf -cc 3 -cw 2", "-m chrf --char-order 3 --word-order 2"),
        ("-ci -cin 7", "--confidence --confidence-n 7"),
        ("-pbs -pbsn 7", "--paired-bs --paired-bs-n 7"),
    ],
)
def test_short_forms_of_sacrebleu(run, short, long):
    assert run(f"ref -i old new {short}") == run(f"ref -i old new {long}")


def test_quiet_drops_the_hints(run):
    assert run("ref -i old -m chrf -lc -q") == run("ref -i old -m chrf -lc", hint="case-sensitive")
