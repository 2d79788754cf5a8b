"""Under DDP: from each rank's uploads to everyone's, on every rank."""

import torch
import torch.distributed
from torch import Tensor

from fltom.simulation.rounds import Uploads


def gathered(own: Uploads, device: torch.device) -> Uploads:
    """The ranks' rows, one rank after another. They are received in place, so there is no further copy."""
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    counts = torch.zeros(ranks, dtype=torch.int64, device=device)
    counts[rank] = len(own)
    torch.distributed.all_reduce(counts)

    def gather(column: Tensor) -> Tensor:
        whole = column.new_empty(int(counts.sum()), *column.shape[1:], device=device)
        blocks = whole.split(counts.tolist())
        blocks[rank].copy_(column)
        for source, block in enumerate(blocks if whole.numel() else ()):
            torch.distributed.broadcast(block, source)
        return whole.to(column.device)

    return own.map(gather)
