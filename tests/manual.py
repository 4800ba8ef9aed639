"""Running a page of the manual: its ``python`` and ``sh`` blocks, in order, in a scratch folder."""

import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRA_PAGES = {"spark.md", "tensorflow.md", "gpu.md"}  # The integration suites run these.


def run_page(page, files, linrank_command):
    """Returns the answers to the page's ``curl`` commands."""
    shutil.copytree(files, Path.cwd(), dirs_exist_ok=True)
    names, answers = {"__name__": "__manual__"}, []
    with ExitStack() as servers:
        for language, code in steps(page):
            if language == "python":
                exec(compile(code, str(page), "exec"), names)
            elif code.startswith("linrank serve "):
                server = servers.enter_context(serve(code))
            elif code.startswith("curl "):
                answers.append(ask(server, code))
            elif code.startswith("linrank ") and not re.search(r" [|>&]", code):
                linrank_command(*shlex.split(code, comments=True)[1:])
            else:
                subprocess.run(code, shell=True, check=True)
    return answers


def steps(page):
    """Each block of Python, and each shell command with its indented lines."""
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            yield language, code
        elif language == "sh":
            for command in re.split(r"\n(?! )| && (?=mv )", code.replace("\\\n", " ").strip()):
                yield language, command


def serve(command):
    from benchmarks.server import serving  # It needs psutil, which the GPU's tests do without.

    words = shlex.split(command.removesuffix("&"))[2:]
    return serving(*(word if word.startswith("-") else Path(word).resolve() for word in words))


def ask(server, command):
    """The test's server is on a free port, and not on the one that the page names."""
    curl, address, *rest = shlex.split(command)
    url = server.url + address.removeprefix("localhost:8000")
    server.catch_up()
    return subprocess.check_output([curl, url, *rest, "--fail", "--silent", "--noproxy", "*"])
