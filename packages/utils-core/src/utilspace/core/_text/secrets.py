"""Hiding credentials in the URLs, command lines and variables that are printed or recorded."""

import os
import re
from collections.abc import Iterable

HIDDEN = "****"

# A name counts by its last word, so `max_tokens` is no secret. Nor is a vocabulary's `eos_token`.
_SECRET_NAME = re.compile(
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie|apikey"
    r"|(?<![a-z])(?:key|pass|pat|auth|jwt|sig|signature))\Z",
    re.IGNORECASE,
)
_SPECIAL_TOKEN = re.compile(r"(?i)(?<![a-z])(?:[be]os|pad|unk|sep|cls|mask|blank|per)[-_]token\Z")
_MIN_SECRET_LENGTH = 8  # a shorter value of a variable may turn up anywhere by chance

# The second form is a password with a `/` that was not escaped, and so looks like a bad port.
_USER = re.compile(r"(?<=:/)(/?)(?:[^/\s]*|[^/\s:\[]*:(?!\d+/)\S{0,200})@")
_WORD = re.compile(r"""[^\s'"]+""")
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|(?:(?:Basic|Bearer|[Tt]oken) +)?[^\s'"]+""")
# What a value follows: `name=`, the `Name: ` of a header or of JSON, and `--name `.
_LABEL = re.compile(r"""(?<![\w+-])(?:([\w+-]++)(?:=|['"]?: +)|([-+][\w.+-]++) +(?!-))""")


def is_secret_name(name: str) -> bool:
    """Tell whether a variable or an option is named like one that holds a credential."""
    return bool(_SECRET_NAME.search(name)) and not _SPECIAL_TOKEN.search(name)


def hide_in_url(url: str) -> str:
    """Return a URL, which may be malformed, without its user, password, query and fragment.

    Examples:
        >>> hide_in_url("https://me:password@example.org/a.zip?token=1")
        'https://****@example.org/a.zip?****'
    """
    if ":/" not in url:
        url = re.sub(r"^[^/]*@", f"{HIDDEN}@", url)
    return re.sub(r"(?s)([?#]).+", rf"\1{HIDDEN}", _USER.sub(rf"\1{HIDDEN}@", url))


def hide_secrets(text: str) -> str:
    """Return a command line or a message without the credentials that can be told as such.

    Those are the user and query of a URL, the value of an option that is named like a secret, and
    the value of any such variable of the environment.

    Examples:
        >>> hide_secrets("train --hf-token abc wandb.key=def data=https://example.org/a?sig=1")
        'train --hf-token **** wandb.key=**** data=https://example.org/a?****'
    """
    for name, value in os.environ.items():
        if len(value) >= _MIN_SECRET_LENGTH and is_secret_name(name):
            text = text.replace(value, HIDDEN)
    text = _WORD.sub(_without_query, _USER.sub(rf"\1{HIDDEN}@", text))
    for label in reversed(list(_LABEL.finditer(text))):
        if is_secret_name(label[1] or label[2]) and (found := _VALUE.match(text, label.end())):
            text = text[: found.start()] + HIDDEN + text[found.end() :]
    return text


def hide_in_arguments(arguments: Iterable[str]) -> list[str]:
    """Do as `hide_secrets` for a program's arguments, in which a space does not end a value."""
    shown: list[str] = []
    follows_secret_option = False
    for argument in arguments:
        name, equals, _ = argument.partition("=")
        is_named_secret = is_secret_name(name) and bool(re.fullmatch(r"[\w.+-]+", name))
        if follows_secret_option and not argument.startswith("--"):
            shown.append(HIDDEN)
        else:
            shown.append(
                f"{name}={HIDDEN}" if is_named_secret and equals else hide_secrets(argument)
            )
        follows_secret_option = is_named_secret and not equals and name.startswith(("-", "+"))
    return shown


def _without_query(word: re.Match[str]) -> str:
    """Hide the query of a URL, or of the path alone that HTTP libraries put in their errors."""
    start, _, query = word[0].partition("?")
    is_url = ":/" in start or ("/" in start and "=" in query)
    return f"{start}?{HIDDEN}" if query and is_url else word[0]
