# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One rank of a PyTorch job. Each argument names a part, and the last line has their results."""

import json
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

MIB = 1 << 20
SIZES = [8, 64, 1000, 8 << 10, 100_000, MIB, 16 * MIB + 8, 256 * MIB]
WIDTH = 1024


def values(rank, count):
    """Differs by rank and by place, so that a misplaced packet shows."""
    return (torch.arange(count, device="cuda") * 7919 % 1_000_003 + rank * 1_000_003).int()


def collectives():
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for size in SIZES:
        everyones = [values(each, size // 4) for each in range(ranks)]
        mine, total = everyones[rank], sum(everyones)
        shares = [each.chunk(ranks)[rank] for each in everyones]

        result = mine.clone()
        dist.all_reduce(result)
        assert torch.equal(result, total), f"allreduce of {size} B"

        result = mine.clone()
        dist.broadcast(result, src=1)
        assert torch.equal(result, everyones[1]), f"broadcast of {size} B"

        result = torch.empty_like(mine)
        dist.all_to_all_single(result, mine)
        assert torch.equal(result, torch.cat(shares)), f"alltoall of {size} B"

        result = mine.new_empty(ranks * len(mine))
        dist.all_gather_into_tensor(result, mine)
        assert torch.equal(result, torch.cat(everyones)), f"allgather of {size} B"

        result = torch.empty_like(shares[0])
        dist.reduce_scatter_tensor(result, mine)
        assert torch.equal(result, sum(shares)), f"reduce-scatter of {size} B"
    return SIZES


def train(wrap):
    torch.manual_seed(1)
    inputs = torch.randn(512, WIDTH)
    data = TensorDataset(inputs, inputs.roll(1, dims=1))
    model = wrap(torch.nn.Sequential(torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.ReLU(),
                                     torch.nn.Linear(4 * WIDTH, WIDTH)).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=2)
    loader = DataLoader(data, batch_size=64, sampler=DistributedSampler(data), num_workers=2,
                        multiprocessing_context="fork")
    losses = []
    for _ in range(2):  # the workers are forked anew, from a process whose NIC is busy
        for given, wanted in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(given.cuda()), wanted.cuda())
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def ddp():
    return train(DistributedDataParallel)


def fsdp():
    return train(FullyShardedDataParallel)


def bandwidth():
    """Gigabytes of an allreduce's buffer a second, by its size in MiB: the median of five."""
    def once(buffer):
        start = time.perf_counter()
        dist.all_reduce(buffer)
        torch.cuda.synchronize()
        return buffer.nbytes / (time.perf_counter() - start) / 1e9

    buffers = {size: torch.zeros(size * MIB // 4, device="cuda") for size in (64, 256)}
    return {size: statistics.median([once(buffer) for _ in range(6)][1:])
            for size, buffer in buffers.items()}


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (collectives, ddp, fsdp, bandwidth)}
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    results = {name: PARTS[name]() for name in sys.argv[1:]}
    dist.destroy_process_group()
    print("results:", json.dumps(results))
