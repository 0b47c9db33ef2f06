"""A virtual machine with a root shell. It reaches the listed ports of the host's loopback, and nothing else."""

import base64
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# How the guest addresses the host's loopback.
HOST = "10.0.2.100"
# Software emulation on a busy host is slow. No claim holds by being quick.
PATIENCE = 600


def wait_for(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)
    return found


class Machine:
    def __init__(self, image: Path, folder: Path, package: Path, ports: list[int]) -> None:
        self.folder = folder
        self.power = ExitStack()
        subprocess.run(["cp", "--sparse=always", image / "disk", folder / "disk"], check=True)
        subprocess.run(["tar", "-chf", folder / "package.tar", "-C", package.parent, package.name], check=True)
        forwards = "".join(f",guestfwd=tcp:{HOST}:{port}-cmd:socat -ly - TCP:127.0.0.1:{port}" for port in ports)
        self.command = [
            *"qemu-system-x86_64 -accel tcg -m 768 -nodefaults -display none -serial file:console.log".split(),
            *("-kernel", str(image / "kernel"), "-initrd", str(image / "initrd")),
            *("-append", "root=/dev/vda rw fsck.mode=skip console=ttyS0 net.ifnames=0 quiet mitigations=off"),
            *("-drive", "file=disk,format=raw,if=virtio,cache=writeback"),
            *("-drive", "file=package.tar,format=raw,if=virtio,readonly=on"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,ipv6=off{forwards}"),
            *"-device virtio-rng-pci -device qemu-xhci -device virtio-serial-pci".split(),
            *"-device virtserialport,chardev=shell -mon chardev=monitor".split(),
        ]

    def boot(self) -> None:
        (shell, far_shell), (self.monitor, far_monitor) = socket.socketpair(), socket.socketpair()
        ends = {"shell": far_shell.fileno(), "monitor": far_monitor.fileno()}
        devices = [word for name, end in ends.items() for word in ("-chardev", f"socket,id={name},fd={end}")]
        with far_shell, far_monitor:
            qemu = subprocess.Popen(self.command + devices, cwd=self.folder, pass_fds=list(ends.values()))
        shell.settimeout(PATIENCE)
        self.shell = shell.makefile("rw", errors="replace")
        for resource in (shell, self.monitor, self.shell, qemu):
            self.power.enter_context(resource)
        self.power.callback(qemu.kill)
        assert self.shell.readline() == "booted\n", (
            f"the machine did not boot:\n{(self.folder / 'console.log').read_text()}"
        )

    def cut_power(self) -> None:
        """Whatever the guest has not handed to its disk is lost."""
        self.power.close()

    def plug_in_serial_adapter(self, port: int) -> None:
        self.monitor.sendall(f"chardev-add socket,id=bus,host=127.0.0.1,port={port}\n".encode())
        self.monitor.sendall(b"device_add usb-serial,chardev=bus\n")

    def attempt(self, script: str) -> tuple[int, str]:
        encoded = base64.b64encode(script.encode()).decode()
        self.shell.write(f'(set -e; eval "$(base64 -d <<<{encoded})") </dev/null &>/run/out; status=$?\n')
        self.shell.write('cat /run/out; echo; echo "=status $status"\n')
        self.shell.flush()
        lines = []
        for line in self.shell:
            if line.startswith("=status "):
                return int(line.split()[1]), "".join(lines).strip()
            lines.append(line)
        raise AssertionError("the machine has stopped")

    def run(self, script: str) -> str:
        status, output = self.attempt(script)
        assert status == 0, f"status {status} from: {script}\n{output}"
        return output

    def refuses(self, script: str) -> str:
        status, output = self.attempt(script)
        assert status != 0, f"this should have failed: {script}\n{output}"
        return output

    def write(self, path: str, text: str) -> None:
        self.run(f"install -Dm644 /dev/stdin '{path}' <<'END'\n{text}\nEND")
