"""Score an FSDP2 model on several ranks, and get the figures that one process would.

Usage: torchrun --standalone --nproc-per-node 3 evaluate_ranks.py     (or plain python)

The model puts the vowels back into lines of Python's manual. It runs on CPUs, and needs torch 2.6.
"""

import os
import re
import zlib
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

from utilspace import torch as utils
from utilspace.core import ChrfStats, NumbersDict

WIDTH = 40  # characters in a line
EXAMPLES = 101  # which neither three ranks nor the batch size divide


class VowelModel(nn.Module):
    """Guesses each character from the seven around it."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(128, 16)
        self.context = nn.Conv1d(16, 64, 7, padding=3)
        self.guess = nn.Conv1d(64, 128, 1)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        """Return logits of shape (line, character code, position)."""
        return self.guess(self.context(self.embed(codes).transpose(1, 2)).relu())


def encode(lines: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the lines without their vowels, and with them."""
    inputs = [list(re.sub("[aeiou]", "_", line).encode()) for line in lines]
    return torch.tensor(inputs), torch.tensor([list(line.encode()) for line in lines])


def pretrained(lines: list[str]) -> VowelModel:
    """Stand in for loading a checkpoint: train the same model on every rank."""
    utils.seed_all(0)
    model = VowelModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    loader = utils.step_loader(lines, 16, world_size=1, collate_fn=encode)
    for _, (inputs, targets) in zip(range(150), loader, strict=False):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    return model.eval()


@torch.no_grad()
def evaluate(model: nn.Module, lines: list[str]) -> tuple[NumbersDict, ChrfStats, list[str]]:
    """Return the totals of all ranks, and the predictions in the order of the lines."""
    totals, chrf, predictions = NumbersDict(), ChrfStats(), {}
    for indices, valid in utils.eval_batches(len(lines), 12):
        inputs, targets = encode([lines[index] for index in indices])
        logits = model(inputs)  # on padding too: FSDP needs every rank in every forward pass
        logits, targets, indices = logits[valid], targets[valid], indices[valid].tolist()
        loss = nn.functional.cross_entropy(logits, targets, reduction="sum")
        totals.update({"loss": loss, "characters": targets.numel(), "lines": len(indices)})
        guesses = [bytes(codes).decode() for codes in logits.argmax(1).tolist()]
        chrf.update(guesses, [[lines[index] for index in indices]])
        predictions.update(zip(indices, guesses, strict=True))
    totals, chrf = utils.all_reduce((totals, chrf))
    for part in utils.all_gather(predictions):
        predictions.update(part)
    return totals, chrf, [predictions[index] for index in range(len(lines))]


def main() -> None:
    """Shard the model if there are several ranks, evaluate it, and print from the first."""
    torch.set_num_threads(1)  # as under torchrun, so that one process trains the very same model
    text = "".join(topics.values()).encode("ascii", "ignore").decode()
    lines = [line[:WIDTH] for line in map(str.strip, text.splitlines()) if len(line) >= WIDTH]
    model = pretrained(lines[EXAMPLES:])
    if "TORCHELASTIC_RUN_ID" in os.environ:
        dist.init_process_group("gloo")
        mesh = dist.init_device_mesh("cpu", (utils.get_world_size(),))
        for module in model.context, model.guess, model:
            fully_shard(module, mesh=mesh)

    totals, chrf, predictions = evaluate(model, lines[:EXAMPLES])
    if utils.get_rank() == 0:
        print(f"loss {totals['loss'] / totals['characters']:.4f} on {totals['lines']} lines")
        print(chrf.score())
        print(f"first: {predictions[0]}\nlast:  {predictions[-1]}")
        print(f"checksum of all predictions: {zlib.crc32(''.join(predictions).encode()):08x}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
