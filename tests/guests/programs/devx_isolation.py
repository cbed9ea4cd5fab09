"""Has one process make DEVX objects, and another try to build a key on them.

Prints what the card says to each attempt.
"""

import os
import struct
import sys

from pyverbs import enums
from pyverbs.providers.mlx5 import mlx5_enums
from pyverbs.providers.mlx5.mlx5dv import (
    Mlx5Context,
    Mlx5DevxObj,
    Mlx5DVContextAttr,
    Mlx5UMEM,
)
from pyverbs.pyverbs_error import PyverbsRDMAError

ALLOC_PD, CREATE_MKEY = 0x800, 0x200
PAGE = 4096


class Process:
    def __init__(self) -> None:
        devx = Mlx5DVContextAttr(mlx5_enums.MLX5DV_CONTEXT_FLAGS_DEVX)
        self.context = Mlx5Context(devx, "mlx5_0")
        self.memory = Mlx5UMEM(
            self.context, PAGE, alignment=PAGE, access=enums.IBV_ACCESS_LOCAL_WRITE
        )
        self.domain = Mlx5DevxObj(self.context, struct.pack(">H14x", ALLOC_PD), 16)
        self.pd = struct.unpack_from(">I", self.domain.out_view, 8)[0]

    def try_key(self, pd: int, umem: int) -> str:
        command = bytearray(0x110)
        struct.pack_into(">H", command, 0, CREATE_MKEY)
        # Local reads of pages, for any QP.
        struct.pack_into(">II4xIQQ", command, 0x10, 0x500, 0xFFFFFF00, pd, 0, PAGE)
        struct.pack_into(">I", command, 0x64, umem)
        try:
            Mlx5DevxObj(self.context, bytes(command), 16).close()
        except PyverbsRDMAError:
            return "refused"
        return "made"


own = Process()
if len(sys.argv) == 1:
    numbers = [str(own.pd), str(own.memory.umem_id)]
    sys.exit(os.spawnv(os.P_WAIT, sys.executable, ["python3", __file__, *numbers]))
pd, umem = map(int, sys.argv[1:])
print("its own:", own.try_key(own.pd, own.memory.umem_id))
print("another's PD:", own.try_key(pd, own.memory.umem_id))
print("another's memory:", own.try_key(own.pd, umem))
