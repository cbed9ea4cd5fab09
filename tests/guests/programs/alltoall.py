"""Has each MPI rank send its own bytes to every rank, from one to a million."""

import random

from mpi4py import MPI

world = MPI.COMM_WORLD


def message(sender: int, receiver: int, size: int) -> bytes:
    return random.Random(f"{sender} {receiver} {size}").randbytes(size)


for size in [1, 100, 10_000, 1_000_000]:
    ranks = range(world.size)
    received = bytearray(size * world.size)
    world.Alltoall(b"".join(message(world.rank, to, size) for to in ranks), received)
    assert received == b"".join(message(of, world.rank, size) for of in ranks), size
print(f"rank {world.rank} of {world.size} on {MPI.Get_processor_name()}: all is right")
