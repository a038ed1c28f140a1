# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One rank of a PyTorch job. Each argument names a workload, and the last line has the results."""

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
    """Returns data that differs by rank and by offset, so that a misplaced packet is detected."""
    return (torch.arange(count, device="cuda") * 7919 % 1_000_003 + rank * 1_000_003).int()


def collectives():
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for size in SIZES:
        inputs_by_rank = [values(each, size // 4) for each in range(ranks)]
        mine, total = inputs_by_rank[rank], sum(inputs_by_rank)
        chunks = [each.chunk(ranks)[rank] for each in inputs_by_rank]

        result = mine.clone()
        dist.all_reduce(result)
        assert torch.equal(result, total), f"allreduce of {size} B"

        result = mine.clone()
        dist.broadcast(result, src=1)
        assert torch.equal(result, inputs_by_rank[1]), f"broadcast of {size} B"

        result = torch.empty_like(mine)
        dist.all_to_all_single(result, mine)
        assert torch.equal(result, torch.cat(chunks)), f"alltoall of {size} B"

        result = mine.new_empty(ranks * len(mine))
        dist.all_gather_into_tensor(result, mine)
        assert torch.equal(result, torch.cat(inputs_by_rank)), f"allgather of {size} B"

        result = torch.empty_like(chunks[0])
        dist.reduce_scatter_tensor(result, mine)
        assert torch.equal(result, sum(chunks)), f"reduce-scatter of {size} B"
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
    # Each epoch forks the loader's workers again, from a process whose NIC is busy.
    for _ in range(2):
        for batch, target in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(batch.cuda()), target.cuda())
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def ddp():
    return train(DistributedDataParallel)


def fsdp():
    return train(FullyShardedDataParallel)


def bandwidth():
    """Returns an allreduce's GB/s for each buffer size in MiB, as the median of five runs."""
    def once(buffer):
        start = time.perf_counter()
        dist.all_reduce(buffer)
        torch.cuda.synchronize()
        return buffer.nbytes / (time.perf_counter() - start) / 1e9

    buffers = {size: torch.zeros(size * MIB // 4, device="cuda") for size in (64, 256)}
    return {size: statistics.median([once(buffer) for _ in range(6)][1:])
            for size, buffer in buffers.items()}


if __name__ == "__main__":
    WORKLOADS = {workload.__name__: workload for workload in (collectives, ddp, fsdp, bandwidth)}
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    results = {name: WORKLOADS[name]() for name in sys.argv[1:]}
    dist.destroy_process_group()
    print("results:", json.dumps(results))
