"""The manual's commands and code run as printed, and its links lead somewhere."""

import re

import pytest
from manual import EXTRA_PAGES, PAGES, run_page


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name not in EXTRA_PAGES], ids=lambda p: p.name
)
def test_the_examples_run(page, manual_folder, linrank_command):
    run_page(page, manual_folder, linrank_command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_names_every_option(linrank_command):
    from linrank.cli import app

    reference = next(page for page in PAGES if page.name == "reference.md").read_text("utf-8")
    for command in app.registered_commands:
        name = command.callback.__name__
        assert f"linrank {name}" in reference
        for option in set(re.findall(r"--[a-z][\w-]+", linrank_command(name, "--help").out)):
            assert option in reference, (name, option)
