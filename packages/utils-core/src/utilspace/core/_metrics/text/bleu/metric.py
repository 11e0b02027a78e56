"""Standard BLEU as a `Metric`."""

import unicodedata
from collections.abc import Sequence

from ..corpus import Chunk, require_text
from ..metric import Metric, case_field
from ..ngrams import Integers
from .formula import BleuScore, bleu_score, evaluate
from .settings import Settings
from .statistics import chunk_rows

_FOR_TOKENS = "pass ' '.join(tokens) with tokenize='none', or use compute_bleu"


class Bleu(Metric[BleuScore]):
    """A row holds the matches by order, the hypothesis' n-grams by order, the reference length."""

    name = "BLEU"
    settings: Settings

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.width = 2 * settings.max_ngram_order + 1

    def check_sentence(self, sentence: object, name: str) -> None:
        """Take strings only."""
        require_text(sentence, name, _FOR_TOKENS)

    def rows(self, chunk: Chunk) -> Integers:
        """Tokenise, and count the n-grams."""
        return chunk_rows(chunk, self.settings)

    def formula(self, sums: Sequence[float]) -> float:
        """Return the geometric mean of the precisions, times the brevity penalty."""
        return evaluate(sums, self.settings)[0]

    def result(self, sums: list[int], signature: str) -> BleuScore:
        """Return the score with its counts, precisions and lengths."""
        return bleu_score(sums, self.settings, signature)

    def signature_fields(self) -> list[str]:
        """Name the settings as sacreBLEU does, and those that it leaves out."""
        settings = self.settings
        fields = [case_field(settings.lowercase)]
        fields.append("eff:yes" if settings.use_effective_order else "eff:no")
        fields += [f"tok:{settings.tokenize}", f"smooth:{self._smoothing()}"]
        if settings.max_ngram_order != 4:
            fields.append(f"order:{settings.max_ngram_order}")
        if settings.tokenize == "intl":
            fields.append(f"unicode:{unicodedata.unidata_version}")
        return fields

    def _smoothing(self) -> str:
        method, value = self.settings.smooth_method, self.settings.smooth_value
        if value is None:
            return method
        return f"{method}[{value:.2f}]" if round(value, 2) == value else f"{method}[{value}]"
