"""Score a system on several ranks, and get the figures that one process would.

Usage: torchrun --standalone --nproc-per-node 3 evaluate_ranks.py     (or plain python)

The word error rate needs the `wer` extra.
"""

import os
from pydoc_data.topics import topics

import torch.distributed

from utilspace import torch as utils
from utilspace.core import BleuStats, ChrfStats, Stats, WerStats


def system(sentence: str) -> str:
    """Stand in for a model: forget all capitals and long words."""
    return " ".join(word for word in sentence.lower().split() if len(word) < 11)


def main() -> None:
    """Let each rank score its share of the lines, then combine all metrics in one call."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        torch.distributed.init_process_group("gloo")
    references = [line for line in "".join(topics.values()).splitlines() if line.strip()]
    share = references[utils.get_rank() :: utils.get_world_size()]

    bleu, chrf, wer, lengths = BleuStats(), ChrfStats(word_order=2), WerStats(), Stats()
    hypotheses = [system(line) for line in share]
    bleu.update(hypotheses, [share])
    chrf.update(hypotheses, [share])
    wer.update(hypotheses, share)
    lengths.update([len(line.split()) for line in hypotheses])
    bleu, chrf, wer, lengths, lines = utils.all_reduce((bleu, chrf, wer, lengths, len(share)))

    if utils.get_rank() == 0:
        print(f"BLEU {bleu.score().score!r} on {lines} lines")
        print(chrf.score())
        print(wer.score())
        print(f"words per line: {lengths.get_mean():.9f} +- {lengths.get_std_dev():.9f}")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
