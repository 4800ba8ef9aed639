"""Running the server until Ctrl-C or SIGTERM."""

import signal
import socket
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from threading import Thread

from linrank.errors import InputError
from linrank.progress import log
from linrank.serve.app import Endpoints
from linrank.serve.metrics import Metrics
from linrank.serve.settings import ServerSettings
from linrank.serve.watching import POLL_SECONDS, Watcher
from linrank.serve.workers import Workers, http_server


def run(path: Path, settings: ServerSettings) -> None:
    if settings.workers > 1 and sys.platform == "win32":
        raise InputError("several workers need Linux or macOS; drop --workers")
    with settings.bind() as bound, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        own, *for_workers = Metrics.for_processes(1 + settings.workers)
        watcher = Watcher(path, own)
        own.count_file("loaded")
        if settings.workers == 1:
            endpoints = Endpoints(watcher.load(), settings, for_workers[0])
            server = http_server(endpoints)
            Thread(target=_watch, args=(watcher, endpoints), daemon=True).start()
            bound.listen()
            _announce(path, bound)
            server.run([bound])
            return
        with closing(Workers(bound, settings)) as workers:
            workers.start(for_workers)
            workers.publish(watcher.load())
            workers.wait_until_warm()
            _announce(path, bound)
            while True:
                time.sleep(POLL_SECONDS)
                workers.replace_dead()
                watcher.poll(workers.publish)


def _watch(watcher: Watcher, endpoints: Endpoints) -> None:
    while True:
        time.sleep(POLL_SECONDS)
        watcher.poll(endpoints.swap)


def _announce(path: Path, bound: socket.socket) -> None:
    host, port = bound.getsockname()[:2]
    log.info("Serving %s at http://%s:%d", path, f"[{host}]" if ":" in host else host, port)
