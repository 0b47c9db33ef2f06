"""What stays on the host and outlives the machine's power cuts: the PLCs, the broker, and a subscriber."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from machine import wait_for

PEERS = Path(__file__).parent.parent / "peers"
PASSWORD = "sésame"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Plant:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder, self.cleanup = folder, cleanup
        self.broker, self.station, self.counter, self.bus, self.oven = (free_port() for _ in range(5))
        self.start_broker()
        self.plcs = {
            port: self.start_peer("modbus_server.py", kind, str(port))
            for port, kind in ((self.station, "tcp"), (self.counter, "tcp"), (self.bus, "rtu+tcp"))
        }
        oven = {"policies": ["Basic256Sha256_SignAndEncrypt"], "variables": {"heat": ["Int32", 180]}}
        self.start_peer("opcua_server.py", json.dumps(oven | {"port": self.oven, "folder": str(folder)}))
        self.order(self.counter, "count_reads")
        self.order(self.bus, "store", 1, "holding", 0, [230])

    def start(self, *command: str, **streams: Any) -> subprocess.Popen[str]:
        process = self.cleanup.enter_context(subprocess.Popen(command, cwd=self.folder, text=True, **streams))
        self.cleanup.callback(process.kill)
        return process

    def start_peer(self, script: str, *arguments: str) -> subprocess.Popen[str]:
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        peer = self.start(sys.executable, "-uB", str(PEERS / script), *arguments, **streams)
        assert "ready" in peer.stdout.readline()
        return peer

    def start_broker(self) -> None:
        subprocess.run(["mosquitto_passwd", "-c", "-b", self.folder / "passwords", "line", PASSWORD], check=True)
        settings = "user root\npassword_file passwords\nmax_queued_messages 10000000\nlog_dest file broker.log\n"
        (self.folder / "broker.conf").write_text(f"listener {self.broker} 127.0.0.1\n{settings}log_type subscribe\n")
        self.start("mosquitto", "-c", "broker.conf")
        log = self.folder / "broker.log"
        wait_for("the broker", self.broker_listens)
        with (self.folder / "received").open("w") as record:
            address = f"-h 127.0.0.1 -p {self.broker} -u line -P {PASSWORD}".split()
            self.start("mosquitto_sub", *address, "-q", "2", "-t", "#", "-v", stdout=record)
        wait_for("the subscriber", lambda: "#" in log.read_text())

    def broker_listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.broker)) == 0

    def order(self, plc: int, *order: Any) -> Any:
        print(json.dumps(order), file=self.plcs[plc].stdin, flush=True)
        return json.loads(self.plcs[plc].stdout.readline())

    def received(self, topic: str) -> list[dict[str, Any]]:
        lines = (self.folder / "received").read_text().split("\n")[:-1]
        return [json.loads(line.removeprefix(topic)) for line in lines if line.startswith(f"{topic} ")]

    def wait_for_more(self, *topics: str, count: int = 5) -> None:
        goals = {topic: len(self.received(topic)) + count for topic in topics}
        wait_for(f"messages on {topics}", lambda: all(len(self.received(it)) >= goals[it] for it in topics))
