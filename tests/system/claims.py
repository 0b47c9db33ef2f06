"""What the package and its units promise, tried in order on one machine. Each function's name is its claim."""

import argparse
import hashlib
import json
import random
import re
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from machine import HOST, Machine, wait_for
from plant import PASSWORD, Plant

AGENTS = "/etc/plantpost/agents"
SECRETS = "/etc/plantpost/secrets"
INSTALL = "dpkg -i /root/plantpost_*.deb"
POWER_CUTS = 10

STATION = """
tags = { part = { address = "holding:0" }, ack = { address = "holding:1" } }
[notifications.part]
trigger = "handshake"
handshake = { request = "part", acknowledge = "ack" }
outputs = ["part"]
eoio = true
send.mes.topic = "parts"
"""

# The PLC counts the reads, and each makes an EOIO message and a non-EOIO one in the same commit.
COUNTER = """
tags.count = { address = "holding:0", type = "u32" }
[notifications.ordered]
outputs = ["count"]
eoio = true
send.mes.topic = "ordered"
[notifications.unordered]
outputs = ["count"]
send.mes.topic = "unordered"
"""

EVERY_SECOND = """
[notifications.value]
trigger = "periodic"
every = "1s"
condition = "value > 0"
send.mes.topic = "{agent}"
"""
REGISTER = 'tags.value = { address = "holding:0" }'


class Site:
    def __init__(self, machine: Machine, plant: Plant) -> None:
        self.machine, self.plant, self.run = machine, plant, machine.run

    def add(self, agent: str, body: str, password: str = 'password = "${PASSWORD}"') -> None:
        broker = f'[destinations.mes]\nurl = "mqtt://{HOST}:{self.plant.broker}"\nusername = "line"\n{password}\n'
        self.machine.write(f"{AGENTS}/{agent}.toml", broker + body)
        self.machine.write(f"{SECRETS}/{agent}/PASSWORD", PASSWORD)

    def unit(self, agent: str, key: str) -> str:
        return self.run(f"systemctl show --value -p {key} plantpost@{agent}")

    def wait_for_unit(self, agent: str, key: str, text: str) -> None:
        wait_for(f"{text} in {key} of {agent}", lambda: text in self.unit(agent, key))

    def status(self, agent: str) -> dict[str, Any]:
        return json.loads(self.run(f"plantpost status {agent} --json"))

    def inside(self, agent: str, command: str) -> str:
        """A script that runs `command` as the agent's user, with the agent's view of the files."""
        process = self.unit(agent, "MainPID")
        return f"nsenter --mount --target {process} $(stat -c '--setuid=%u --setgid=%g' /proc/{process}) {command}"

    def retire(self, agent: str) -> None:
        self.run(f"systemctl disable --now plantpost@{agent}; rm {AGENTS}/{agent}.toml")


def modbus(url: str, poll: str = "1s") -> str:
    return f'[sources.plc]\ntype = "modbus"\nurl = "{url}"\npoll = "{poll}"\ntimeout = "10s"\n'


def the_package_installs_and_two_agents_run_side_by_side(site: Site) -> None:
    site.run(f'tar -xf /dev/vdb -C /root; {INSTALL}; test -z "$(dpkg --verify plantpost)"')
    site.add("station", modbus(f"tcp://{HOST}:{site.plant.station}", "50ms") + STATION)
    by_file = 'password_file = "${SECRETS}PASSWORD"'
    site.add("counter", modbus(f"tcp://{HOST}:{site.plant.counter}", "50ms") + COUNTER, by_file)
    site.plant.order(site.plant.station, "make_parts", 60_000, False, 0)
    site.run("systemctl enable --now plantpost@station plantpost@counter")
    site.plant.wait_for_more("parts", "ordered", "unordered")
    assert site.run("plantpost status").count("running") == 2
    site.wait_for_unit("station", "StatusText", "running")


def the_unit_is_valid_and_scores_1_5_or_less(site: Site) -> None:
    assert site.run("systemd-analyze verify --man=no plantpost@station.service") == ""
    print("   ", site.run("systemd-analyze security --threshold=15 plantpost@station.service").splitlines()[-1])


def the_journal_can_be_filtered_by_agent_and_destination(site: Site) -> None:
    lines = site.run("journalctl -q -t plantpost-station DESTINATION=mes PRIORITY=6").splitlines()
    assert lines and all('destination="mes"' in line for line in lines), lines
    assert PASSWORD not in site.run("journalctl -q -o export -u 'plantpost@*'")


def one_agent_cannot_read_the_secrets_or_the_queue_of_another(site: Site) -> None:
    credential = "/run/credentials/plantpost@{}.service/secret_PASSWORD".format
    assert site.run(site.inside("station", f"cat {credential('station')}")) == PASSWORD
    queue = "/var/lib/private/plantpost/counter/queue.redb"
    through_process = f"/proc/{site.unit('counter', 'MainPID')}/root{credential('counter')}"
    for path in (credential("counter"), through_process, f"{SECRETS}/counter/PASSWORD", queue):
        site.run(f"test -r {path}")
        site.machine.refuses(site.inside("station", f"head -c1 {path}"))


def a_reload_keeps_the_process_and_fails_visibly_on_a_bad_file(site: Site) -> None:
    process, file = site.unit("station", "MainPID"), f"{AGENTS}/station.toml"
    site.run(f"cp {file} /root/good; echo 'colour = 1' >> {file}")
    site.machine.refuses("systemctl reload plantpost@station")
    assert site.status("station")["refused_reload"]
    site.run(f"cp /root/good {file}; systemctl reload plantpost@station")
    wait_for("the reload", lambda: "is reloaded" in site.run("journalctl -q -u plantpost@station"))
    assert "colour" in site.run("journalctl -q -u plantpost@station")
    assert site.unit("station", "MainPID") == process


def a_killed_agent_and_a_hung_one_come_back(site: Site) -> None:
    site.run(f"kill -KILL {site.unit('station', 'MainPID')}; kill -STOP {site.unit('counter', 'MainPID')}")
    for agent in ("station", "counter"):
        site.wait_for_unit(agent, "NRestarts", "1")
    site.plant.wait_for_more("parts", "ordered")


def an_agent_that_exits_69_stays_down_and_so_does_one_whose_file_only_root_can_read(site: Site) -> None:
    source = modbus(f"tcp://{HOST}:{site.plant.bus}") + REGISTER
    once = 'trigger = "periodic"\nevery = "1s"\noutputs = ["value"]\neoio = true\nmax_retries = 0\nsend.mes.topic = "x"'
    site.add("doomed", f"{source}\n[notifications.once]\n{once}", 'password = "wrong"')
    site.add("hidden", source + EVERY_SECOND)
    site.run(f"chmod 600 {AGENTS}/hidden.toml; systemctl start plantpost@doomed")
    site.machine.refuses("systemctl start plantpost@hidden")
    site.wait_for_unit("doomed", "ActiveState", "failed")
    time.sleep(5)
    for agent, status in (("doomed", "69"), ("hidden", "78")):
        assert [site.unit(agent, key) for key in ("ExecMainStatus", "NRestarts")] == [status, "0"]
    assert site.status("doomed")["state"] == "faulty"
    assert "running" not in site.unit("doomed", "StatusText")
    assert "Permission denied" in site.run("journalctl -q -u plantpost@hidden")
    site.run(f"rm {AGENTS}/hidden.toml")


def the_console_sees_running_and_stopped_agents(site: Site) -> None:
    site.add("idle", modbus(f"tcp://{HOST}:{site.plant.bus}") + REGISTER + EVERY_SECOND)
    site.run("systemctl start plantpost@idle plantpost-console; systemctl stop plantpost@idle")
    wait_for("the console", lambda: ":9460" in site.run("ss -ltn"))
    headers = [
        "POST /api/view HTTP/1.0",
        "Host: 127.0.0.1:9460",
        f"Authorization: Bearer {site.run('cat /etc/plantpost/console/viewer.token')}",
        "Content-Type: application/json",
        "Content-Length: 2",
    ]
    request = "".join(f"{header}\r\n" for header in headers) + "\r\n{}"
    view = site.run(f"exec 3<>/dev/tcp/127.0.0.1/9460; printf '{request}' >&3; cat <&3")
    assert view.count('"state":"running"') == 2 and '"state":"stopped"' in view, view
    site.run(f"systemctl stop plantpost-console; rm {AGENTS}/idle.toml")


def a_long_name_with_dots_works_and_so_does_a_serial_adapter_plugged_in_later(site: Site) -> None:
    agent = "hall-2.north.sub-distribution-meters"
    site.add(agent, modbus("rtu:///dev/ttyUSB0") + REGISTER + EVERY_SECOND)
    site.run(f"modprobe xhci_pci; test ! -e /sys/module/usbserial; systemctl enable --now plantpost@{agent}")
    site.wait_for_unit(agent, "StatusText", "ttyUSB0")
    site.machine.plug_in_serial_adapter(site.plant.bus)
    site.plant.wait_for_more(agent, count=1)
    assert site.plant.received(agent)[0]["data"] == {"value": 230}
    site.retire(agent)


def trust_works_before_the_first_start_and_on_a_running_or_stopped_agent(site: Site) -> None:
    source = f'[sources.oven]\ntype = "opcua"\nurl = "opc.tcp://{HOST}:{site.plant.oven}"\n'
    user = 'username = "line"\npassword = "${PASSWORD}"\ntags.value = { node = "nsu=urn:example:plant;s=heat" }'
    site.add("oven", source + user + EVERY_SECOND)
    fingerprint = hashlib.sha256((site.plant.folder / "server.der").read_bytes()).hexdigest()
    trust, forget = f"plantpost trust oven --fingerprint {fingerprint}", "rm /var/lib/plantpost/oven/opcua/*.server.der"
    assert "lets the agent in" in site.run(trust)
    site.run("systemctl start plantpost@oven")
    site.plant.wait_for_more("oven", count=1)
    site.run(f"{forget}; systemctl restart plantpost@oven")
    site.wait_for_unit("oven", "StatusText", "refused the server")
    site.run(trust)
    site.wait_for_unit("oven", "StatusText", "1 of 1 sources")
    site.run(f"systemctl stop plantpost@oven; {forget}; {trust}; rm {AGENTS}/oven.toml")
    assert site.run("find /var/lib/plantpost/oven/ -user root") == ""


def an_upgrade_restarts_what_runs_and_a_purge_and_reinstall_keep_the_backlog(site: Site) -> None:
    site.run("plantpost pause counter")
    site.wait_for_unit("counter", "StatusText", "paused")
    process, given_up = site.unit("counter", "MainPID"), site.unit("doomed", "InvocationID")
    site.run(INSTALL)
    assert site.unit("counter", "MainPID") not in (process, "0")
    assert site.unit("doomed", "InvocationID") == given_up

    owners = "find /var/lib/private/plantpost/counter -printf '%U %m %p\\n'"
    site.run("systemctl stop plantpost@counter")
    before, backlog = site.run(owners), site.run("plantpost queue list counter --json")
    assert len(backlog.splitlines()) > 10
    assert "are kept" in site.run("dpkg --purge plantpost")
    assert site.unit("station", "MainPID") == "0"
    site.run(f"{INSTALL}; rm -f {AGENTS}/doomed.toml")
    site.run(f"mv {SECRETS}/counter /root/secrets")
    uuids = [json.loads(line)["uuid"] for line in site.run("plantpost queue list counter --json").splitlines()]
    assert uuids == [json.loads(line)["uuid"] for line in backlog.splitlines()]
    site.run(f"plantpost resume counter; mv /root/secrets {SECRETS}/counter")
    assert site.run(owners) == before

    site.run("systemctl enable --now plantpost@station plantpost@counter")
    received = site.plant.received
    wait_for("the backlog", lambda: set(uuids) <= {it["uuid"] for it in received("ordered") + received("unordered")})


def the_examples_and_the_demo_run_from_the_package(site: Site) -> None:
    site.run("plantpost test /usr/share/plantpost/agents/*.toml; test -s /usr/share/man/man1/plantpost-queue-skip.1.gz")
    site.run("systemctl stop plantpost@station plantpost@counter")
    site.run("cd /; setpriv --reuid=nobody --regid=nogroup --clear-groups plantpost demo --parts 50")
    site.run("systemctl start plantpost@station plantpost@counter")


def ten_power_cuts_under_load_lose_and_repeat_nothing(site: Site) -> None:
    plant, moments = site.plant, random.Random(7)
    site.run("sync")
    for cut in range(1, POWER_CUTS + 1):
        plant.wait_for_more("parts", "ordered", count=20)
        time.sleep(moments.random())
        site.machine.cut_power()
        print(f"    cut {cut}, after part {plant.order(plant.station, 'parts_echoed')}")
        site.machine.boot()
    plant.wait_for_more("parts", "ordered")
    plant.order(plant.station, "make_parts", 0, False, 0)
    plant.order(plant.counter, "set_dead", [1])
    for agent in ("station", "counter"):
        wait_for("an empty queue", lambda agent=agent: not any(site.status(agent)["queues"].values()))
    site.run("systemctl stop plantpost@station plantpost@counter")
    compare_with_the_plcs(site)


def compare_with_the_plcs(site: Site) -> None:
    parts, ordered, unordered = (site.plant.received(topic) for topic in ("parts", "ordered", "unordered"))
    made = site.plant.order(site.plant.station, "fetch", 1, "holding", 0, 1)[0]
    print(f"    {made} parts made, {len(parts)} received; {len(ordered)} EOIO and {len(unordered)} other counts")
    assert [message["data"]["part"] for message in parts] == list(range(1, made + 1))
    for stream in (parts, ordered):
        assert [message["seq"] for message in stream] == list(range(1, len(stream) + 1))
    counts, twins = ([it["data"]["count"] for it in topic if it["data"]["count"]] for topic in (ordered, unordered))
    assert counts == sorted(set(counts)) == sorted(twins)


def fake_every_sync(site: Site) -> None:
    """Makes the agents' syncs succeed without doing anything. The power cuts must then do damage."""
    drop_in = "[Service]\nSystemCallFilter=~fsync:0 fdatasync:0"
    site.machine.write("/etc/systemd/system/plantpost@.service.d/no-sync.conf", drop_in)
    site.run("systemctl daemon-reload; systemctl restart plantpost@station plantpost@counter")


CLAIMS: list[Callable[[Site], None]] = [
    the_unit_is_valid_and_scores_1_5_or_less,
    the_journal_can_be_filtered_by_agent_and_destination,
    one_agent_cannot_read_the_secrets_or_the_queue_of_another,
    a_reload_keeps_the_process_and_fails_visibly_on_a_bad_file,
    a_killed_agent_and_a_hung_one_come_back,
    an_agent_that_exits_69_stays_down_and_so_does_one_whose_file_only_root_can_read,
    the_console_sees_running_and_stopped_agents,
    a_long_name_with_dots_works_and_so_does_a_serial_adapter_plugged_in_later,
    trust_works_before_the_first_start_and_on_a_running_or_stopped_agent,
    an_upgrade_restarts_what_runs_and_a_purge_and_reinstall_keep_the_backlog,
    the_examples_and_the_demo_run_from_the_package,
    ten_power_cuts_under_load_lose_and_repeat_nothing,
]


def holds(claim: Callable[[Site], None], site: Site) -> bool:
    name, started = claim.__name__.replace("_", " "), time.monotonic()
    try:
        claim(site)
    except AssertionError:
        print(f"FAILED  {name}\n{traceback.format_exc()}{site.run('journalctl -q -n 20')}")
        return False
    print(f"ok      {name} ({time.monotonic() - started:.0f} s)")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("package", type=Path)
    parser.add_argument("--only", default="", metavar="PATTERN", help="try only the claims whose names match this")
    parser.add_argument("--without-sync", action="store_true", help="show that the power cuts can fail")
    options = parser.parse_args()
    claims = [the_package_installs_and_two_agents_run_side_by_side, *[fake_every_sync] * options.without_sync]
    claims += [claim for claim in CLAIMS if re.search(options.only, claim.__name__)]
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=options.image)))
        plant = Plant(folder, cleanup)
        ports = [plant.broker, plant.station, plant.counter, plant.oven]
        machine = Machine(options.image, folder, options.package, ports)
        cleanup.callback(machine.cut_power)
        machine.boot()
        site = Site(machine, plant)
        return sum(not holds(claim, site) for claim in claims)


if __name__ == "__main__":
    raise SystemExit(main())
