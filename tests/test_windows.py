"""Files under Windows' rules, imitated: an open file stays put, and there is no ``fcntl``."""

import os
import sys
import threading
from pathlib import Path, PureWindowsPath

import psutil
import pytest

from linrank import LinrankError, files
from linrank.files import adding_to, replacing, signature
from linrank.remote import Remote, remote


@pytest.fixture
def windows(monkeypatch, tmp_path):
    def refusing_open_files(call):
        def refuse(*paths, **options):
            opened = [Path(each.path) for each in psutil.Process().open_files()]
            if any(each.is_relative_to(path) for each in opened for path in paths):
                raise PermissionError(13, "Access is denied")
            return call(*paths, **options)

        return refuse

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(Path, name, refusing_open_files(getattr(Path, name)))
    monkeypatch.setitem(sys.modules, "fcntl", None)
    monkeypatch.setattr(files, "_IS_WINDOWS", True)
    (tmp_path / "shop.linrank").write_text("old")
    return tmp_path / "shop.linrank"


def contents(folder):
    return {path.name: path.is_file() and path.read_text() for path in folder.iterdir()}


def test_replacing_waits_for_a_reader(windows):
    with replacing(windows) as draft:
        draft.write_text("new")
        threading.Timer(0.2, windows.open().close).start()
    assert contents(windows.parent) == {"shop.linrank": "new"}


def test_a_reader_that_stays_costs_no_result(windows, monkeypatch):
    monkeypatch.setattr(files, "_PAUSES", [0])
    with windows.open():
        for text in "12":
            with pytest.raises(LinrankError, match=f"shop-new{text}"), replacing(windows) as draft:
                draft.write_text(text)
    kept = {"shop.linrank": "old", "shop-new1.linrank": "1", "shop-new2.linrank": "2"}
    assert contents(windows.parent) == kept


def test_an_update_waits_its_turn_and_then_sees_the_other(windows):
    def other_update():
        windows.write_text("other")
        lock.close()

    lock, before = (windows.parent / files._LOCK).open("w"), signature(windows)
    threading.Timer(0.2, other_update).start()
    with pytest.raises(LinrankError, match="was replaced"), replacing(windows, before) as draft:
        draft.write_text("new")
    assert contents(windows.parent) == {"shop.linrank": "other"}


def test_only_a_killed_runs_leavings_are_cleared(windows):
    (abandoned := windows.parent / f"{files._DRAFTS}killed").mkdir()
    for folder in abandoned, windows.parent:
        (folder / files._LOCK).touch()
    with adding_to(windows.parent / "export", ["part"]) as living:
        (living / "part").write_text("kept")
        with replacing(windows) as draft:
            draft.write_text("new")
    assert contents(windows.parent) == {"shop.linrank": "new", "export": False}
    assert contents(windows.parent / "export") == {"part": "kept"}


def test_an_address_survives_pathlib(monkeypatch):
    path = str(PureWindowsPath("s3://bucket/models/shop.linrank"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        found = remote(path)
    assert found == Remote("s3", "bucket/models/shop.linrank")
