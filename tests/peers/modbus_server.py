"""A pymodbus server that tests steer through standard input.

    modbus_server.py tcp|rtu+tcp PORT        on 127.0.0.1
    modbus_server.py rtu PATH                on a pseudo-terminal that PATH links to

Each command is a line of JSON, `[name, argument, ...]`, for a method of `Peer`. Each is answered with a line of JSON.
"""

import asyncio
import json
import logging
import os
import pty
import sys
import tty
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pymodbus import FramerType
from pymodbus.client import ModbusTcpClient
from pymodbus.constants import ExcCodes
from pymodbus.exceptions import NoSuchIdException
from pymodbus.pdu import ModbusControlBlock
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import SimData, SimDevice

TABLES = {1: "coil", 5: "coil", 15: "coil", 2: "discrete", 4: "input"}
RECORD = {10: 1, 300: 3, 1000: 7}


class Peer:
    """The memory of every unit, which is 0 until set, and the small programs that change it."""

    def __init__(self) -> None:
        self.memory: dict[tuple[int, str], dict[int, int]] = defaultdict(lambda: defaultdict(int))
        self.holding = self.memory[1, "holding"]
        self.holes: set[int] = set()
        self.dead: set[int] = set()
        self.limit = 125
        self.refusal: ExcCodes | None = None
        self.ignores = False
        self.counting = False
        self.log: deque[list[int]] = deque(maxlen=10_000)
        self.flags = False
        self.wanted = self.made = self.echoed = self.first = 0
        self.control = ModbusControlBlock()

    def getMCB(self, _unit: int) -> ModbusControlBlock:
        return self.control

    def note(self, unit: int, function: int, address: int, count: int) -> dict[int, int]:
        self.log.append([unit, function, address, count])
        if unit in self.dead:
            raise NoSuchIdException(str(unit))
        return self.memory[unit, TABLES.get(function, "holding")]

    def refuse(self, standard: ExcCodes) -> ExcCodes:
        if self.ignores:
            raise NoSuchIdException("ignored")
        return self.refusal or standard

    async def async_getValues(self, unit: int, function: int, address: int, count: int = 1) -> list[int] | ExcCodes:
        table, span = self.note(unit, function, address, count), range(address, address + count)
        if function in (3, 4) and count > self.limit:
            return self.refuse(ExcCodes.ILLEGAL_VALUE)
        if self.holes.intersection(span):
            return self.refuse(ExcCodes.ILLEGAL_ADDRESS)
        if self.counting and function == 3 and address == 0:
            table[0], table[1] = divmod((table[0] << 16 | table[1]) + 1, 1 << 16)
        values = [table[at] for at in span]
        self.scan()
        return values

    async def async_setValues(self, unit: int, function: int, address: int, values: Sequence[int]) -> ExcCodes | None:
        table = self.note(unit, function, address, len(values))
        if address in self.holes:
            return ExcCodes.ILLEGAL_ADDRESS
        table.update(enumerate(map(int, values), address))
        self.scan()
        return None

    def scan(self) -> None:
        """One scan of a PLC that holds each part until it is echoed, and then spoils its record."""
        table = self.memory[1, "coil"] if self.flags else self.holding
        if not self.wanted or table[0] != table[1]:
            return
        if self.echoed < self.made:
            self.echoed = self.made
            self.write_record(0)
            if self.flags:
                table[0] = 0
        elif self.made < self.wanted:
            self.made += 1
            self.write_record(self.made)
            table[0] = 1 if self.flags else (self.first + self.made) % (1 << 16)

    def write_record(self, part: int) -> None:
        for address, factor in RECORD.items():
            self.holding[address], self.holding[address + 1] = divmod(part * factor, 1 << 16)

    def make_parts(self, count: int, flags: bool, first: int) -> None:
        if not self.wanted and not flags:
            self.holding[0] = self.holding[1] = first
        self.wanted, self.flags, self.first = count, flags, first

    def parts_echoed(self) -> int:
        return self.echoed

    def store(self, unit: int, table: str, address: int, values: list[int]) -> None:
        self.memory[unit, table].update(enumerate(values, address))

    def fetch(self, unit: int, table: str, address: int, count: int) -> list[int]:
        return [self.memory[unit, table][at] for at in range(address, address + count)]

    def put(self, address: int, kind: str, order: str, value: Any) -> None:
        """Has pymodbus lay a value out in holding registers."""
        words = "little" if order in ("CDAB", "DCBA") and kind != "STRING" else "big"
        registers = ModbusTcpClient.convert_to_registers(value, ModbusTcpClient.DATATYPE[kind], word_order=words)
        if order in ("BADC", "DCBA"):
            registers = [(register & 0xFF) << 8 | register >> 8 for register in registers]
        self.store(1, "holding", address, registers)

    def count_reads(self) -> None:
        self.counting = True

    def set_holes(self, addresses: list[int]) -> None:
        self.holes = set(addresses)

    def set_dead(self, units: list[int]) -> None:
        self.dead = set(units)

    def set_limit(self, registers: int) -> None:
        self.limit = registers

    def refuse_with(self, exception: int | None) -> None:
        """Answers a read that is too long or covers a hole with this exception, or with `None` not at all."""
        self.ignores = exception is None
        self.refusal = None if exception is None else ExcCodes(exception)

    def take_requests(self) -> list[list[int]]:
        return [self.log.popleft() for _ in range(len(self.log))]


def null_modem(link: Path) -> str:
    """Joins two pseudo-terminals. `link` leads to one, and the other's path is returned."""
    (near, near_port), (far, far_port) = pty.openpty(), pty.openpty()
    for source, sink, port in ((near, far, near_port), (far, near, far_port)):
        tty.setraw(port)
        asyncio.get_running_loop().add_reader(source, lambda a=source, b=sink: os.write(b, os.read(a, 4096)))
    link.symlink_to(os.ttyname(near_port))
    return os.ttyname(far_port)


async def main(kind: str, place: str) -> None:
    logging.getLogger("pymodbus").setLevel(logging.CRITICAL)
    peer, device = Peer(), SimDevice(id=0, simdata=SimData(0))
    if kind == "rtu":
        server = ModbusSerialServer(device, port=null_modem(Path(place)), ignore_missing_devices=True)
    else:
        framer = FramerType.SOCKET if kind == "tcp" else FramerType.RTU
        server = ModbusTcpServer(device, framer=framer, address=("127.0.0.1", int(place)), ignore_missing_devices=True)
    server.context = peer
    await server.serve_forever(background=True)
    commands = asyncio.StreamReader(limit=1 << 24)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(commands), sys.stdin)
    print('"ready"')
    while line := await commands.readline():
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(peer, name)(*arguments)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
