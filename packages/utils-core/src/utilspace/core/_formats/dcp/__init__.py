"""The folders of `torch.distributed.checkpoint` (DCP), read without torch."""
