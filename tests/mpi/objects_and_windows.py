# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""An mpi4py job. It sends pickled objects, which mpi4py receives with MPI_Mprobe, and puts data in
an RMA window.
"""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
left, right = (rank - 1) % ranks, (rank + 1) % ranks


def numbers(seed):
    return array("q", range(seed, seed + (1 << 17)))


assert world.sendrecv({rank: numbers(rank)}, dest=right, source=left) == {left: numbers(left)}
assert world.allgather(str(rank)) == [str(each) for each in range(ranks)]

exposed = numbers(-1)
window = MPI.Win.Create(exposed, comm=world)
ours = numbers(rank)
window.Fence()
window.Put(ours, right)
window.Fence()
window.Free()
assert exposed == numbers(left)
print(f"rank {rank} passed")
