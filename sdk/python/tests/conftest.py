"""Real servers and programs. FERMATA_BIN names the executable."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time

import pytest

from fermata_agents._local import _toml, find_executable

DEADLINE = 60


def eventually(probe):
    deadline = time.monotonic() + DEADLINE
    while not (value := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Services:
    """A store, runners that come back at their addresses, and programs that use them."""

    eventually = staticmethod(eventually)

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.flags = []
        self.store_address = None

    def configure(self, model, tokens=None):
        (self.folder / "fermata.toml").write_text(f"models.main = {_toml(model)}\n")
        if tokens:
            entries = [
                {"name": name, "sha256": hashlib.sha256(name.encode()).hexdigest(), **rest}
                for name, rest in tokens.items()
            ]
            (self.folder / "auth.toml").write_text(f"tokens = {_toml(entries)}\n")
            self.flags = ["--auth", "auth.toml"]

    def start(self, model, tokens=None):
        self.configure(model, tokens)
        self.start_store()
        return self.start_runner()

    def start_store(self):
        self.store = self._serve(["store", "--data", "data"], self.store_address)
        self.store_address = self.store.address

    def start_runner(self, address=None):
        command = ["runner", "--store", self.store_address, "--lease-ttl", "2s", *self.flags]
        return self._serve(command, address)

    def _serve(self, command, address):
        log = self.folder / f"{len(self.processes)}.log"
        command += ["--listen", address or "127.0.0.1:0", "--log-format", "json"]
        with log.open("w") as file:
            process = subprocess.Popen([find_executable(), *command], cwd=self.folder, stderr=file)
        self.processes.append(process)
        line = eventually(
            lambda: next(
                (
                    it
                    for it in log.read_text().splitlines(True)
                    if '"listening"' in it and it.endswith("\n")
                ),
                None,
            )
        )
        record = json.loads(line)
        process.address = record.get("fields", record)["address"]
        return process

    def program(self, source, **variables):
        """Starts a Python program, whose lines of output are read with `readline`."""
        command = [sys.executable, "-u", "-c", textwrap.dedent(source)]
        environment = {**os.environ, **variables}
        process = subprocess.Popen(
            command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, text=True
        )
        self.processes.append(process)
        return process


@pytest.fixture
def services(tmp_path):
    services = Services(tmp_path)
    yield services
    for process in reversed(services.processes):
        with process:
            process.kill()


@pytest.fixture
def closed_port():
    return free_port()


@pytest.fixture(autouse=True)
def no_hanging():
    def give_up(*_):
        raise TimeoutError("the test hangs")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(2 * DEADLINE)
    yield
    signal.alarm(0)
