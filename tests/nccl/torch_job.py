# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One rank of a PyTorch job. Each argument names a workload, and the last line has the results."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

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

        result = torch.empty_like(mine)
        for request in dist.batch_isend_irecv([dist.P2POp(dist.isend, mine, (rank + 1) % ranks),
                                               dist.P2POp(dist.irecv, result, (rank - 1) % ranks)]):
            request.wait()
        assert torch.equal(result, inputs_by_rank[rank - 1]), f"send of {size} B"
    return SIZES


def sums():
    """Checks large allreduces of several types, twice each. Returns this rank's bytes in all."""
    total = 0
    for dtype in torch.int32, torch.float32, torch.float16, torch.bfloat16:
        inputs = [(values(each, 64 * MIB // dtype.itemsize) % 61).to(dtype)
                  for each in range(dist.get_world_size())]
        for _ in range(2):
            result = inputs[dist.get_rank()].clone()
            dist.all_reduce(result)
            assert torch.equal(result, sum(inputs)), f"allreduce of {dtype}"
            total += result.nbytes
    return total


def forever():
    buffer = torch.zeros(16 * MIB, device="cuda")
    while True:
        dist.all_reduce(buffer)
        torch.cuda.synchronize()
        Path(os.environ["RUNNING"]).touch()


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


def restart():
    """Destroys the process's only communicator, and makes another."""
    dist.destroy_process_group()
    os.environ["MASTER_PORT"] = os.environ["SECOND_PORT"]
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))


def time_allreduces(sizes):
    """Returns the median seconds of an allreduce of each size, after three that do not count."""
    def once(buffer):
        start = time.perf_counter()
        dist.all_reduce(buffer)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    buffers = [torch.zeros(size // 4, device="cuda") for size in sizes]
    return {buffer.nbytes: statistics.median(
        [once(buffer) for _ in range(24 if buffer.nbytes <= 64 * MIB else 10)][3:])
        for buffer in buffers}


def sweep():
    return time_allreduces([8, 1 << 10, 16 << 10, 128 << 10, MIB, 2 * MIB, 8 * MIB, 64 * MIB,
                            256 * MIB])


def bulk():
    return time_allreduces([64 * MIB])


if __name__ == "__main__":
    WORKLOADS = {workload.__name__: workload
                 for workload in (collectives, sums, forever, ddp, fsdp, restart, sweep, bulk)}
    os.environ["NCCL_HOSTID"] = f"node{os.environ['RANK']}"
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    results = {name: WORKLOADS[name]() for name in sys.argv[1:]}
    dist.destroy_process_group()
    print("results:", json.dumps(results))
