"""Sums vectors over all MPI ranks, at sizes from one element to several megabytes."""

from array import array

from mpi4py import MPI

PERIOD = 251

world = MPI.COMM_WORLD


def vector(factor: int, count: int) -> "array[int]":
    period = array("q", [factor * (index + 1) for index in range(PERIOD)])
    return (period * (count // PERIOD + 1))[:count]


for count in [1, 100, 10_000, 1_000_000]:
    total = vector(0, count)
    world.Allreduce(vector(1000**world.rank, count), total, MPI.SUM)
    assert total == vector(sum(1000**rank for rank in range(world.size)), count), count
print(
    f"rank {world.rank} of {world.size} on {MPI.Get_processor_name()}: sums are right"
)
