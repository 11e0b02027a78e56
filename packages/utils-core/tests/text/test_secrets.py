import shlex
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from utilspace.core._text.secrets import hide_in_arguments, hide_in_url, hide_secrets


@pytest.mark.parametrize(
    "line",
    [
        "pip install git+https://{}@github.com/a/b@v1#egg=b",
        "pip install -i https://me:{}@host:8080/simple a",
        "train data=s3://key:{}@bucket/a",
        "curl https://host/a?{} -o a",
        "curl -H 'Authorization: Bearer {}' host",
        "curl -H 'X-Api-Key: {}' host",
        "train --hf-token {} --rate 1",
        "train --password={} --rate 1",
        "train ++wandb_key {} +logger.apiKey={}",
        "env AWS_SECRET_ACCESS_KEY={} PGPASSWORD={} train",
        """train --options '{{"hub_token": "{}", "rate": 1}}'""",
        "train --run-{}",
    ],
)
def test_credentials_go_and_the_rest_stays(line, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "from-the-environment")
    secret = "from-the-environment" if "--run-" in line else "s3cr3t"
    command = line.format(secret, secret)
    for shown in hide_secrets(command), " ".join(hide_in_arguments(shlex.split(command))):
        assert secret not in shown and "****" in shown
        assert all(word in shown for word in shlex.split(line) if "{" not in word)


@pytest.mark.parametrize(
    "command",
    [
        "train --max_tokens 9 --tokenizer a --eos_token b --monkey c --compat d --key --rate 1",
        "pip install a@https://host:8080/a@v1 git@host:a/b",
        "ls data/part-?.txt; echo why?",
    ],
)
def test_what_is_no_credential_stays(command):
    assert hide_secrets(command) == command
    assert hide_in_arguments(command.split()) == command.split()


def test_a_value_may_have_spaces():
    assert hide_in_arguments(["--pass", "a b", "--pass=a b"]) == ["--pass", "****", "--pass=****"]
    assert hide_secrets("a --pass 'b c' d") == "a --pass **** d"


@given(st.text("Z/?#:[]%", max_size=6) | st.text("Z@?#:[]%", max_size=6))
def test_a_password_may_have_any_punctuation(password):
    url = f"https://me:Z{password}Z@host/a"
    assert "Z" not in hide_in_url(url) + hide_secrets(url)


@pytest.mark.parametrize("piece", ["a", "-", "a:/", "://a:", "key=", "key='", "--a ", "?"])
def test_long_text_is_quick(piece):
    began = time.process_time()
    hide_in_arguments([piece * (100_000 // len(piece))])
    assert time.process_time() - began < 5  # quadratic time would be minutes
