"""A hint for whoever scores a script without spaces by its space-separated words."""

import re

from .._metrics.text.bleu.metric import Bleu
from .._metrics.text.chrf import Chrf
from .._metrics.text.metric import Metric, Scored
from .._metrics.text.wer import Wer

_HAN = re.compile("[\u3400-\u9fff]")
_KANA = re.compile("[\u3040-\u30ff]")
_THAI = re.compile("[\u0e00-\u0e7f]")

# With more characters than this between spaces, on average, a text has not been segmented.
_WORD_LENGTHS = {"Chinese": 3, "Japanese": 3, "Thai": 8}


def unsegmented_language(lines: list[str]) -> str | None:
    """Return "Chinese", "Japanese" or "Thai" if the lines are mostly that, without word breaks."""
    words = " ".join(lines).split()
    text = "".join(words)
    han, kana, thai = (len(script.findall(text)) for script in (_HAN, _KANA, _THAI))
    if 3 * (han + kana + thai) <= len(text):
        return None
    if thai > han + kana:
        language = "Thai"
    elif 10 * kana > han:
        language = "Japanese"
    else:
        language = "Chinese"
    has_no_spaces = len(words) <= len(lines) and len(words) < len(text)
    if has_no_spaces or han + kana + thai > _WORD_LENGTHS[language] * len(words):
        return language
    return None


def hint(metric: Metric[Scored], language: str) -> str | None:
    """Say what to choose instead, if the metric splits the language only at spaces."""
    remedy = None
    if isinstance(metric, Bleu) and metric.settings.tokenize != "char":
        if language != "Chinese":
            remedy = "--tokenize char"
        elif metric.settings.tokenize != "zh":
            remedy = "--tokenize zh"
    elif isinstance(metric, Chrf) and metric.settings.word_order:
        remedy = "--word-order 0"
    elif isinstance(metric, Wer) and metric.settings.unit == "word":
        remedy = "--unit char"
    if remedy is None:
        return None
    return (
        f"the references look like {language}, which has no spaces between words, so "
        f"{metric.name} takes whole phrases for words; try {remedy}"
    )
