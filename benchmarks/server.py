"""A real server on loopback and a lean client for it, for the benchmarks and the tests."""

import json
import os
import re
import shutil
import socket
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.harness import ROOT

REDIS = shutil.which("redis-server") or shutil.which("valkey-server")


class Client:
    """One kept-alive connection. It never retries, and costs far less than the server does."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.socket.close()

    def exchange(self, message):
        """The status and the body of the answer to a whole HTTP message."""
        self.socket.sendall(message)
        head, body = b"", None
        while body is None:
            head += self._receive()
            if b"\r\n\r\n" in head:
                head, body = head.split(b"\r\n\r\n", 1)
        self.head = head
        length = int(re.search(rb"content-length: (\d+)", head)[1])
        while len(body) < length:
            body += self._receive()
        return int(head[9:12]), body

    @property
    def position(self):
        """How far into the event log the last answer's model had come."""
        found = re.search(rb"linrank-position: (\d+)", self.head)
        return int(found[1]) if found else 0

    def _receive(self):
        if data := self.socket.recv(1 << 16):
            return data
        raise ConnectionError("the server closed the connection")


def message(path, body, key=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    head += f"Idempotency-Key: {key}\r\n" if key else ""
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Server:
    def __init__(self, process, log):
        self.process, self._log = process, log
        found = wait_for(lambda: process.poll() is not None or re.search(r"http://\S+", self.log))
        if found is True:
            raise RuntimeError(f"the server did not start:\n{self.log}")
        self.url = found[0]
        self.port = int(self.url.rpartition(":")[2])

    @property
    def log(self):
        return self._log.read_text()

    def workers(self):
        return [
            each for each in self.process.children() if "spawn_main" in " ".join(each.cmdline())
        ]

    def metric(self, name):
        """Its values, for all labels."""
        with Client(self.port) as client:
            _, text = client.exchange(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return [float(n) for n in re.findall(rf"(?m)^linrank_{name}\S* (\S+)$", text.decode())]

    def catch_up(self):
        """Wait until every worker has every event."""
        wait_for(lambda: not any(self.metric("events_behind")))

    def memory_mb(self):
        """Over all its processes, with shared pages counted once."""
        return sum(each.memory_full_info().pss for each in [self.process, *self.workers()]) / 1e6


@contextmanager
def serving(*arguments, module=("linrank", "serve"), **variables):
    """Run ``linrank serve`` on a free port of loopback."""
    words = [sys.executable, "-m", *module, *map(str, arguments), "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "LINRANK_TOKEN"}
    with tempfile.NamedTemporaryFile() as log:
        process = psutil.Popen(words, cwd=ROOT, stderr=log, env=environment | variables)
        try:
            yield Server(process, Path(log.name))
        finally:
            if process.poll() is None:
                process.terminate()
                process.wait(30)


class Redis:
    """A real server on loopback, which keeps what it has acknowledged."""

    def __init__(self, folder, *options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self._words = [REDIS, "--bind", "127.0.0.1", "--port", self.port, "--dir", folder]
        self._words += ["--logfile", "redis.log", "--appendonly", "yes", "--appendfsync", "always"]
        self._words += options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        self._process = psutil.Popen(list(map(str, self._words)))
        wait_for(self._answers, 30)

    def kill(self):
        if self._process.poll() is None:
            self._process.kill()
            self._process.wait(30)

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(99).startswith((b"+PONG", b"-NOAUTH"))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the server did not get there in time")
        time.sleep(0.02)
    return result
