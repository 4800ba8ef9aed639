"""``linrank compile``, and compiling on a spare core during a first run."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated, Any

from linrank.cli.output import say
from linrank.cli.parameters import column_names, option
from linrank.config import Config
from linrank.errors import LinrankError, check_choice
from linrank.progress import logger
from linrank.runtime import memory_limit, parallel_map, thread_count

_REHEARSAL = sys.executable, "-P", "-m", "linrank.cli.rehearsal"
_ROOM_FOR_TWO = 2e9  # Bytes. A second process takes some hundreds of megabytes.


def compile(
    model: Annotated[
        list[str] | None, option("Only these of lr, fm and ffm; by default, all.", "NAME,...")
    ] = None,
    native: Annotated[
        bool, option("Skip the portable kernels, which halves the time.", None, "--native")
    ] = False,
) -> None:
    """Compile the kernels ahead of time, as for a Docker image."""
    from linrank.kernels.jit.cache import NATIVE, PORTABLE, cache_class, portable_targets
    from linrank.models.family import FAMILIES

    models = column_names(model) or list(FAMILIES)
    for name in models:
        check_choice("model", name, FAMILIES)
    targets = [NATIVE] if native or not cache_class() else [NATIVE, portable_targets()[0]]

    def rehearse(target: str) -> "subprocess.CompletedProcess[str]":
        """In a process of its own, since Numba chooses its processor once."""
        variables = dict(os.environ, PYTHONIOENCODING="utf-8")
        if target in PORTABLE:
            variables |= {"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": PORTABLE[target]}
        return subprocess.run(
            [*_REHEARSAL, target, *models],
            env=variables,
            capture_output=True,
            encoding="utf-8",
        )

    logger.info("Compiling, which takes some minutes.")
    runs = parallel_map(rehearse, targets)
    for run in runs:
        if run.returncode:
            cause = run.stderr.strip().rpartition("\n")[2] or f"exit status {run.returncode}"
            raise LinrankError(f"could not compile the kernels: {cause}")
    others = "".join(f", and for any {target} one" for target in targets[1:])
    say(f"Compiled for this processor{others}. The kernels are in {runs[0].stdout.strip()}.")


@contextmanager
def compiling_ahead(config: Config) -> Iterator[None]:
    """Numba compiles on one core. So once it has to, another process compiles what comes later."""
    from linrank.kernels.jit.cache import on_first_compile

    def start() -> None:
        names = "model", "solver", "rank", "optimizer", "task", "loss", "request"
        options = json.dumps({name: getattr(config, name) for name in names})
        silent: Any = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        with suppress(OSError):
            process = stack.enter_context(
                subprocess.Popen([*_REHEARSAL, "ahead", options], stdin=subprocess.PIPE, **silent)
            )
            stack.callback(process.kill)  # A kernel enters the cache whole or not at all.

    has_room = thread_count(config.n_jobs) > 1 and memory_limit() > _ROOM_FOR_TWO
    with ExitStack() as stack:
        if has_room and config.device == "cpu" and not config.positives_only:
            on_first_compile.append(start)
            stack.callback(on_first_compile.remove, start)
        yield
