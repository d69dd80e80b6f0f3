"""Kills, rival writers and a full disk lose no finished call and no old cassette."""

import contextlib
import os
import random
import signal
import time
import traceback

import pytest

from replay import CassetteError
from replay.cassette import store
from replay.cassette.entries import Cassette
from tests.cassette.samples import contents, conversation, tool_call

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]

OLD = Cassette((tool_call(1, "old"),))


@pytest.fixture
def path(tmp_path):
    store.save(tmp_path / "lamp.cassette", OLD)
    return tmp_path / "lamp.cassette"


@contextlib.contextmanager
def child(work):
    """Runs `work(tell)` in a process that is killed on the way out. Gives what it tells, and its id."""
    reading, writing = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            work(lambda message: os.write(writing, f"{message}\n".encode()))
        except BaseException:
            os.write(writing, traceback.format_exc().encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as told:
        try:
            yield told, pid
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def recovered(path):
    with store.Writer(path, recover=True) as writer:
        return writer.recovered.entries if writer.recovered else ()


@pytest.mark.parametrize("name", ["lamp.cassette", "lamp.jsonl"])
def test_kills_at_random_moments(tmp_path, name):
    """50 for each spelling. Every kill meets what the one before left behind."""
    path, chance = tmp_path / name, random.Random(0)
    store.save(path, Cassette((tool_call(0),)))

    def record(tell):
        while True:
            with store.Writer(path, recover=True) as writer:
                entries = [*store.load(path).entries, *(writer.recovered or Cassette()).entries]
                for _ in range(3):
                    entries.append(tool_call(len(entries), "x" * 5000))
                    writer.append(entries[-1])
                    tell(len(entries))
                writer.commit(Cassette(tuple(entries)))

    saved = 1
    for _ in range(50):
        with child(record) as (told, pid):
            finished = [told.readline() for _ in range(chance.randint(1, 3))]
            time.sleep(chance.random() * 0.003)
            os.kill(pid, signal.SIGKILL)
            finished += told.readlines()
        on_disk = store.load(path).entries
        numbers = [entry.site.number for entry in (*on_disk, *recovered(path))]
        assert numbers == list(range(len(numbers)))
        assert len(numbers) >= int(finished[-1])
        assert len(on_disk) >= saved
        saved = len(on_disk)


@pytest.mark.parametrize("step", ["fsync", "replace", "unlink"])
def test_a_kill_at_each_step_of_the_save_keeps_every_call_exactly_once(path, step):
    def record(tell):
        writer = store.Writer(path, recover=False)
        writer.append(tool_call(2))
        real = getattr(os, step)

        def die(target, *rest, **options):
            if step != "unlink" or str(target).endswith(".partial"):
                tell("dying")
                os._exit(0)
            real(target, *rest, **options)

        setattr(os, step, die)
        writer.commit(Cassette((*OLD.entries, tool_call(2))))

    with child(record) as (told, _):
        assert told.read() == "dying\n"
    assert (*store.load(path).entries, *recovered(path)) == (*OLD.entries, tool_call(2))


def test_a_journal_cut_anywhere_gives_the_whole_calls_before_the_cut(path):
    journal, calls, ends = path.with_name("lamp.cassette.partial"), conversation(3).entries, []
    with store.Writer(path, recover=False) as writer:
        for call in calls:
            writer.append(call)
            ends.append(journal.stat().st_size)
    whole = journal.read_bytes()
    for length in [*range(0, len(whole), 7), *ends]:
        journal.write_bytes(whole[:length])
        with store.Writer(path, recover=True) as writer:
            writer.append(calls[-1])
        kept = (*calls[: sum(end <= length for end in ends)], calls[-1])
        assert contents(Cassette(recovered(path))) == contents(Cassette(kept))


def test_readings_are_recovered_with_their_calls(path):
    with store.Writer(path, recover=False) as writer:
        writer.append(tool_call(1), {"time": [1.0]})
        writer.append(tool_call(2), {"time": [2.0]})
    with store.Writer(path, recover=True) as writer:
        assert writer.recovered.readings == {"time": [1.0, 2.0]}


def test_a_second_writer_is_refused_until_the_first_dies(path):
    def hold(tell):
        with store.Writer(path, recover=False):
            tell("holding")
            time.sleep(60)

    (link := path.with_name("link.cassette")).symlink_to(path)
    with child(hold) as (told, _):
        assert told.readline() == "holding\n"
        for write in (lambda: store.Writer(path, recover=False), lambda: store.save(link, Cassette())):
            with pytest.raises(CassetteError, match="being recorded by another"):
                write()
        assert store.load(path) == OLD
    store.save(link, Cassette())
    assert (store.load(path), link.is_symlink()) == (Cassette(), True)


def test_a_second_writer_in_the_same_process_is_refused(path):
    with store.Writer(path, recover=False), pytest.raises(CassetteError, match="being recorded by another"):
        store.Writer(path, recover=False)


def test_a_forked_worker_that_leaves_does_not_give_up_the_lock(path):
    with store.Writer(path, recover=False) as writer:
        with child(lambda tell: writer.close()) as (told, _):
            assert told.read() == ""
        with pytest.raises(CassetteError, match="being recorded by another"):
            store.Writer(path, recover=False)


def test_a_full_disk_loses_nothing_and_recording_goes_on_when_there_is_room(path):
    """A limit on file size makes the system refuse a write half-way, as a full disk does."""
    import resource

    large = tool_call(3, random.Random(0).randbytes(20_000).hex())

    def record(tell):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        with store.Writer(path, recover=False) as writer:
            writer.append(tool_call(2))
            for write in (lambda: writer.append(large), lambda: writer.commit(Cassette((large,)))):
                with pytest.raises(CassetteError, match=r"lamp\.cassette can't be written.*free space"):
                    write()
            writer.append(tool_call(4))
        tell("done")

    with child(record) as (told, _):
        assert told.read() == "done\n"
    assert (store.load(path), recovered(path)) == (OLD, (tool_call(2), tool_call(4)))
    assert sorted(os.listdir(path.parent)) == ["lamp.cassette", "lamp.cassette.partial"]


def test_a_finished_recording_leaves_one_file_with_its_permissions(path):
    path.chmod(0o600)
    with store.Writer(path, recover=False) as writer:
        writer.append(tool_call(2))
        assert path.with_name("lamp.cassette.partial").stat().st_mode & 0o777 == 0o600
        writer.commit(Cassette((tool_call(2),)))
    assert (os.listdir(path.parent), path.stat().st_mode & 0o777) == (["lamp.cassette"], 0o600)
    with pytest.raises(CassetteError, match="after the recording"):
        writer.append(tool_call(3))


def test_long_names_and_new_folders(tmp_path):
    name = "x" * 246 + ".cassette"
    for folder in ("a/b", "한글 폴더"):
        with store.Writer(tmp_path / folder / name, recover=True) as writer:
            writer.append(tool_call(1))
        assert recovered(tmp_path / folder / name) == (tool_call(1),)
