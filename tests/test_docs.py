"""The manual's commands and code run as printed, and its links lead somewhere."""

import json
import re

import pytest
from manual import EXTRA_PAGES, PAGES, ROOT, run_page

WALKS = ROOT / "docs" / "tutorial.md"


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name not in EXTRA_PAGES and p != WALKS], ids=lambda p: p.name
)
def test_the_examples_run(page, manual_folder, linrank_command):
    run_page(page, manual_folder, linrank_command)


def test_the_walks_run_and_the_server_ranks_the_posted_item(manual_folder, linrank_command):
    posted, ranked = map(json.loads, run_page(WALKS, manual_folder, linrank_command))
    assert posted["accepted"] == 2
    assert {each["item"]: each["title"] for each in ranked["items"]}["i900"] == "Copper kettle"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_help_fits_a_terminal_and_no_panel_of_train_is_long(linrank_command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "...\n" not in linrank_command("--help").out.partition("Commands:")[2]
    text = linrank_command("train", "--help").out
    assert max(map(len, text.splitlines())) <= 80
    assert max(panel.count("\n  -") for panel in text.split("\n\n")) <= 16


def test_the_reference_names_every_option(linrank_command):
    from linrank.cli import app

    reference = next(page for page in PAGES if page.name == "reference.md").read_text("utf-8")
    for command in app.registered_commands:
        name = command.callback.__name__
        assert f"linrank {name}" in reference
        for option in set(re.findall(r"--[a-z][\w-]+", linrank_command(name, "--help").out)):
            assert option in reference, (name, option)
