"""The executable, run as a child of this program."""

import importlib.metadata
import json
import logging
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from . import _json
from ._errors import FermataError

log = logging.getLogger("fermata_agents.local")

# Its last owner may still be stopping.
FOLDER_SECONDS = 10.0
FOLDER_IN_USE = "is in use by another store"
LEVELS = {"WARN": logging.WARNING, "ERROR": logging.ERROR}

PathLike = str | os.PathLike[str]
Models = Mapping[str, Mapping[str, object]]


def find_executable() -> str:
    """FERMATA_BIN, else the platform package's, else the one on the PATH."""
    if named := os.environ.get("FERMATA_BIN"):
        return named
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("fermata-agents-bin") or []:
            if file.name == "fermata":
                return str(file.locate())
    if found := shutil.which("fermata"):
        return found
    raise _failure(
        "the executable is missing: install the fermata-agents-bin wheel, "
        "put `fermata` on the PATH, or set FERMATA_BIN"
    )


def _failure(message: str) -> FermataError:
    return FermataError("failed_precondition", "LOCAL_FAILED", message)


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_toml(key)} = {_toml(item)}" for key, item in value.items() if item is not None)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    # TOML's scalars are JSON's, but for this one character.
    return _json.dumps(value).replace("\x7f", "\\u007f")


class Local:
    """`fermata dev` on a data folder. It is restarted if it dies, and stops with this program."""

    def __init__(
        self, data: PathLike, models: Models | None, config: PathLike | None, flags: Sequence[str]
    ) -> None:
        if models is not None and config is not None:
            raise ValueError("give models or config, not both")
        self.url = ""
        self._data, self._models, self._config, self._flags = data, models, config, flags
        self._process: subprocess.Popen[bytes] | None = None
        self._keeper: threading.Thread | None = None
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        # Those that are meant for a client, or for another server, would change its flags.
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("FERMATA_")
        }

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        self._stopped.clear()
        self._scratch = tempfile.TemporaryDirectory(prefix="fermata-")
        try:
            self._command = [find_executable()]
            self._command += [
                "dev",
                "--data",
                os.path.abspath(self._data),
                "--config",
                self._write_config(),
            ]
            self._launch("127.0.0.1:0")
        except BaseException as error:
            self.stop()
            if isinstance(error, OSError):
                raise _failure(f"the executable cannot be run: {error}") from error
            raise
        self._keeper = threading.Thread(target=self._keep, name="fermata-local", daemon=True)
        self._keeper.start()

    def _write_config(self) -> str:
        if self._config is not None:
            return os.path.abspath(self._config)
        path = Path(self._scratch.name) / "fermata.toml"
        if self._models is None:
            # The starter's model, without its tool and its agent.
            made = subprocess.run(
                [*self._command, "init", "--config", path],
                env=self._environment,
                capture_output=True,
            )
            if made.returncode != 0:
                raise _failure(made.stderr.decode(errors="replace").strip())
            text = path.read_text("utf-8").partition("\n[tools.")[0]
        else:
            text = "".join(
                f"models.{_toml(name)} = {_toml(_anchored(it))}\n"
                for name, it in self._models.items()
            )
        path.write_text(text, "utf-8")
        return str(path)

    def _launch(self, address: str) -> None:
        flags = ["--store-listen", "127.0.0.1:0", "--drain-timeout", "2s", "--listen", address]
        defaults = [
            word
            for pair in zip(flags[::2], flags[1::2], strict=True)
            if pair[0] not in self._flags
            for word in pair
        ]
        command = [
            *self._command,
            "--stop-with-stdin",
            "--log-format",
            "json",
            *defaults,
            *self._flags,
        ]
        deadline = time.monotonic() + FOLDER_SECONDS
        while True:
            with self._lock:
                if self._stopped.is_set():
                    return
                # In a session of its own, so that Ctrl-C lets this program's calls end first.
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    env={**self._environment, "RUST_LOG": "info"},
                    start_new_session=True,
                )
            last_words = self._read_log(self._process, until_listening=True)
            if last_words is None:
                return
            if FOLDER_IN_USE not in last_words or time.monotonic() > deadline:
                raise _failure(last_words)
            time.sleep(0.1)

    def _read_log(self, process: subprocess.Popen[bytes], until_listening: bool) -> str | None:
        """Passes its log on. Gives its last words once it has ended."""
        others: deque[str] = deque(maxlen=20)
        for line in process.stderr or []:
            try:
                record = json.loads(line)
                fields = {**record, **record.get("fields", {})}
            except (ValueError, TypeError):
                others.append(line.decode(errors="replace").rstrip())
                continue
            log.log(
                LEVELS.get(fields.get("level", ""), logging.DEBUG),
                "%s",
                line.decode(errors="replace").rstrip(),
            )
            if until_listening and (fields.get("message"), fields.get("service")) == (
                "listening",
                "runner",
            ):
                self.url = f"http://{fields['address']}"
                return None
        with self._lock, process:
            pass
        return "\n".join(others) or f"the executable ended with the status {process.returncode}"

    def _keep(self) -> None:
        while self._process and not self._stopped.is_set():
            last_words = self._read_log(self._process, until_listening=False)
            if self._stopped.wait(0.1):
                return
            log.warning("starting the executable again: %s", last_words)
            try:
                self._launch(self.url.removeprefix("http://"))
            except (FermataError, OSError) as error:
                return log.error("the executable cannot be started again: %s", error)

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()
            if self._process:
                self._process.terminate()
        if self._keeper:
            self._keeper.join(FOLDER_SECONDS)
        if self._process:
            self._process.kill()
            with self._process:
                self._process = None
        self._scratch.cleanup()


def _anchored(model: Mapping[str, object]) -> Mapping[str, object]:
    """A key file's path counts from this program's folder, and not from the config's."""
    model = dict(model)
    if isinstance(path := model.get("api_key_file"), str | os.PathLike):
        model["api_key_file"] = os.path.abspath(path)
    if isinstance(files := model.get("headers_file"), Mapping):
        model["headers_file"] = {name: os.path.abspath(path) for name, path in files.items()}
    return model
