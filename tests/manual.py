"""Running a page of the manual: its ``python`` and ``sh`` blocks, in order, in a scratch folder."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRA_PAGES = {"spark.md", "tensorflow.md", "gpu.md"}  # The integration suites run these.


def run_page(page, files, linrank_command):
    shutil.copytree(files, Path.cwd(), dirs_exist_ok=True)
    names = {"__name__": "__manual__"}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "sh":
            for line in re.split(r"\n| && (?=mv )", code.replace("\\\n", " ").strip()):
                if line.startswith("linrank ") and not re.search(r" [|>&]", line):
                    linrank_command(*shlex.split(line, comments=True)[1:])
                else:
                    subprocess.run(line, shell=True, check=True)
