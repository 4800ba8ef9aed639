"""The model file under faults: damage, kills and full disks."""

import os
import resource
import signal
import stat
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from varied_shop import CONTEXT, trained

import linrank
from linrank import LinrankError, ModelFileError, storage
from linrank.files import replacing


@pytest.fixture
def saved(tmp_path):
    trained("ffm").save(tmp_path / "shop")
    return tmp_path / "shop"


def ranking(ranker):
    return ranker.rank("u1", context=CONTEXT)


def test_a_loaded_model_ranks_alike_whatever_then_befalls_its_file(saved):
    loaded = linrank.load(saved)
    assert loaded.model.weights.factors.ctypes.data % 64 == 0
    assert np.array_equal(load_file(saved)["model.weights.factors"], loaded.model.weights.factors)
    saved.write_bytes(b"overwritten in place")
    assert ranking(loaded) == ranking(trained("ffm"))


def test_every_changed_byte_and_every_truncation_is_refused(tmp_path):
    path = tmp_path / "small"
    arrays = [np.arange(3), np.ones((2, 1), np.float32), np.zeros(0, np.int32), np.array([True])]
    storage.write({"arrays": arrays, "name": "é", "rate": 0.5}, path)
    whole = path.read_bytes()
    assert storage.read(path)["name"] == "é"
    damaged = [whole[:length] for length in range(len(whole))] + [whole + b"\0"]
    for place, byte in enumerate(whole):
        for other in {byte ^ 1, byte ^ 0x20, byte ^ 0x80, *b"\nI"} - {byte}:
            damaged.append(whole[:place] + bytes([other]) + whole[place + 1 :])
    for contents in damaged:
        path.unlink()
        path.write_bytes(contents)
        with pytest.raises(ModelFileError, match="small"):
            storage.read(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("user,item,click\nu1,100,1\n"),
        lambda path: path.write_bytes(b"\x80\x04\x95 a pickle"),
        lambda path: save_file({"weight": np.ones(3)}, path),
        lambda path: save_file({}, path, metadata={"linrank": "[]"}),
        lambda path: storage.write(trained("lr").model.weights, path),
        lambda path: path.mkdir(),
        lambda path: None,
    ],
)
def test_a_foreign_file_is_refused_by_name(tmp_path, write):
    write(tmp_path / "foreign")
    with pytest.raises(ModelFileError, match="foreign"):
        linrank.load(tmp_path / "foreign")


def test_a_later_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setitem(storage._versions, "weights", 99)
        trained("lr").save(tmp_path / "later")
    with pytest.raises(ModelFileError, match=r"version 99.*upgrade"):
        linrank.load(tmp_path / "later")


def test_a_full_disk_leaves_the_previous_model_and_nothing_else(saved):
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    model = replace(trained("fm").model, optimizer_state={"large": np.ones(1 << 21)})
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 23, limits[1]))
    try:
        with pytest.raises(LinrankError, match=r"could not write .*shop"):
            storage.write(model, saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_killed_writer_leaves_the_previous_model_and_the_next_one_clears_up(saved):
    script = (
        f"import sys; sys.path[:] = {sys.path}; from linrank.files import replacing\n"
        f"with replacing({str(saved)!r}) as draft:\n"
        "    draft.write_text('half a model'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as writer:
        writer.stdout.readline()
        trained("fm").save(saved)
        assert len(list(saved.parent.iterdir())) == 2, "a living writer keeps its draft"
        writer.send_signal(signal.SIGKILL)
    assert ranking(linrank.load(saved)) == ranking(trained("fm"))
    trained("lr").save(saved)
    assert list(saved.parent.iterdir()) == [saved]


def test_an_interrupted_write_leaves_nothing(tmp_path):
    def write():
        with replacing(tmp_path / "scores.csv") as draft:
            draft.write_text("score\n")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert not list(tmp_path.iterdir())


def test_a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode(tmp_path):
    path, umask = tmp_path / "shop", os.umask(0o027)
    try:
        trained("lr").save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        path.chmod(0o600)
        trained("lr").save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    finally:
        os.umask(umask)


def test_a_mapped_model_survives_replacement_but_not_overwriting(saved):
    expected, contents = ranking(linrank.load(saved)), saved.read_bytes()
    with storage.unchanged(saved):
        mapped = linrank.Ranker.of(storage.read(saved, mapped=True))
        trained("fm").save(saved)
        assert ranking(mapped) == expected
    os.utime(saved, (0, 0))
    with pytest.raises(ModelFileError, match="written over"), storage.unchanged(saved):
        saved.write_bytes(contents)
    saved.write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]))
    with pytest.raises(ModelFileError, match="wrong checksum"):
        storage.read(saved, mapped=True)
