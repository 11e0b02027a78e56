"""`Checkpoints` over `torch.distributed`, with DTensors and torch's generators."""

from utilspace import core

from ._group import TorchGroup


class Checkpoints(core.Checkpoints):
    """`utilspace.core.Checkpoints` for all ranks of the default process group, or one process.

    Each rank writes its own share of `DTensor`s (FSDP2, HSDP, tensor parallelism), and plain
    tensors are taken to be replicated and written once. Arrays load as tensors, placed as in
    `like`. The random state includes torch's generators on every device.

    With nccl, call `torch.cuda.set_device` first, as for any collective.

    Examples:
        >>> import torch
        >>> model = torch.nn.Linear(2, 1)
        >>> state = {"model": model, "optimizer": torch.optim.AdamW(model.parameters())}
        >>> with Checkpoints("runs/a", keep=2) as run:
        ...     run.save(500, state)
        ...     done, state = run.resume(state)
        >>> done, state["model"] is model
        (500, True)
    """

    __module__ = "utilspace.torch"

    _framework = "torch"
    _group = TorchGroup
