#!/usr/bin/env python3
"""Measures what drafts, shared slices, packed chunks and snapshots cost, and checks what they store.

    tools/benches/drafts.py target/release
    tools/benches/drafts.py target/release header copy --large-mib 1024

Each part starts a cluster of its own, with three replicas, in a temporary directory. Storage is what the
chunkds' files take on the disk, counting every replica. The exit status is 1 if a target is missed or a part
fails.
"""

import contextlib
import itertools
import os
import random
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rig
from rig import MIB, REPLICAS, Cluster, Failure, Row, in_threads, make_directories, numbered, run, timed

PAGE = 4096
PAGES_PER_MIB = MIB // PAGE
# Storage is taken to be steady, before and after a timed step, once it has not changed for this long.
STEADY_SECONDS = 3


class Options(rig.Options):
    large_mib: int
    scattered_mib: int
    writes: int
    files: int
    file_bytes: int
    names: int
    compression: int
    rest: float


def memory_mib(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def reset_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


class Content:
    """What a large file should hold. Each page names its place, and how often it has been written."""

    STAMP = 16
    # A prime, and far more pages than a block holds, so that no block has the same noise twice.
    BODIES = 4099

    def __init__(self, mib: int, compression: int) -> None:
        self.mib = mib
        self.revisions: dict[int, int] = {}
        noise, room = random.Random(1), PAGE - self.STAMP
        self.bodies = [noise.randbytes(room // compression).ljust(room, b".") for _ in range(self.BODIES)]

    def page(self, number: int) -> bytes:
        stamp = b"%10d%6d" % (number, self.revisions.get(number, 0))
        return stamp + self.bodies[number % self.BODIES]

    def piece(self, mib: int) -> bytes:
        return b"".join(map(self.page, range(mib * PAGES_PER_MIB, (mib + 1) * PAGES_PER_MIB)))

    def write(self, fd: int) -> None:
        for mib in range(self.mib):
            write_at(fd, self.piece(mib), mib * MIB)
        os.fsync(fd)

    def revise(self, fd: int, number: int) -> None:
        self.revisions[number] = self.revisions.get(number, 0) + 1
        write_at(fd, self.page(number), number * PAGE)

    def check(self, path: Path) -> None:
        with path.open("rb") as file:
            for mib in range(self.mib):
                if file.read(MIB) != self.piece(mib):
                    raise Failure(f"{path.name} is wrong in the MiB at offset {mib * MIB}")
            if file.read(1):
                raise Failure(f"{path.name} is too long")


def write_at(fd: int, data: bytes, offset: int) -> None:
    if os.pwrite(fd, data, offset) != len(data):
        raise Failure(f"a short write at offset {offset}")


@contextlib.contextmanager
def draft(path: Path) -> Iterator[int]:
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
    try:
        yield fd
    finally:
        os.close(fd)


def read_rate(cluster: Cluster, name: str) -> float:
    """In MiB/s, front to back."""
    buffer, total = bytearray(MIB), 0
    with cluster.fresh_mount() as mount, (mount / name).open("rb", buffering=0) as file:
        start = time.monotonic()
        while count := file.readinto(buffer):
            total += count
        return total / MIB / (time.monotonic() - start)


def header(cluster: Cluster, options: Options) -> Iterator[Row]:
    """Patch the first page of a large draft."""
    content = Content(options.large_mib, options.compression)
    with draft(cluster.mount / "large") as fd:
        content.write(fd)
        before = cluster.stored_at_rest(STEADY_SECONDS)
        start = time.monotonic()
        content.revise(fd, 0)
        os.fsync(fd)
    yield Row(f"patch, sync and close a draft of {content.mib:,} MiB", time.monotonic() - start, "s", 1)
    yield Row("storage added", (cluster.stored_at_rest(STEADY_SECONDS) - before) / MIB, "MiB", 10)
    with cluster.fresh_mount() as mount:
        content.check(mount / "large")


def copy(cluster: Cluster, options: Options) -> Iterator[Row]:
    """Copy a large file inside the mount."""
    content = Content(options.large_mib, options.compression)
    with draft(cluster.mount / "large") as fd:
        content.write(fd)
    before = cluster.stored_at_rest(STEADY_SECONDS)
    yield Row(
        f"cp of {content.mib:,} MiB", timed("cp", cluster.mount / "large", cluster.mount / "copy"), "s", 1
    )
    yield Row("storage added", (cluster.stored_at_rest(STEADY_SECONDS) - before) / MIB, "MiB", 1)
    (cluster.mount / "large").unlink()
    with cluster.fresh_mount() as mount:
        content.check(mount / "copy")


def scatter(cluster: Cluster, options: Options) -> Iterator[Row]:
    """Write pages at random into a draft, let it rest, and read it beside a copy."""
    content, places = Content(options.scattered_mib, options.compression), random.Random(2)
    server = cluster.mount_pid()
    with draft(cluster.mount / "scattered") as fd:
        content.write(fd)
        start = time.monotonic()
        for _ in range(options.writes):
            content.revise(fd, places.randrange(content.mib * PAGES_PER_MIB))
        os.fsync(fd)
    yield Row(f"{options.writes:,} writes of 4 KiB into {content.mib:,} MiB", time.monotonic() - start, "s")
    yield Row("the mount's peak memory", memory_mib(server, "VmHWM"), "MiB", 512)

    start = time.monotonic()
    cluster.stored_at_rest(options.rest)
    yield Row("rested for", time.monotonic() - start, "s")
    # Not `cp`, whose copy would share the slices.
    with (cluster.mount / "scattered").open("rb") as source, (cluster.mount / "copy").open("wb") as target:
        while piece := source.read(MIB):
            target.write(piece)
    cluster.stored_at_rest(STEADY_SECONDS)
    rounds = [(read_rate(cluster, "scattered"), read_rate(cluster, "copy")) for _ in range(3)]
    scattered, copied = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    yield Row("read the file, median of 3", scattered, "MiB/s")
    yield Row("read a fresh copy, median of 3", copied, "MiB/s")
    yield Row("the file's rate over the copy's", scattered / copied, "", at_least=0.5)
    with cluster.fresh_mount() as mount:
        content.check(mount / "scattered")


def delete(cluster: Cluster, options: Options) -> Iterator[Row]:
    """Delete nine in ten of many small files, and wait for the space."""

    def content(number: int) -> bytes:
        return random.Random(number).randbytes(options.file_bytes)

    most, numbers = 1.5, range(options.files)
    kept = numbers[::10]
    live = len(kept) * options.file_bytes * REPLICAS
    run(cluster.cairn, "trash", "keep", cluster.mount, "0")
    make_directories(cluster.mount, options.files)
    start = time.monotonic()
    in_threads(lambda number: numbered(cluster.mount, number).write_bytes(content(number)), numbers)
    yield Row(f"write {options.files:,} files of {options.file_bytes:,} bytes", time.monotonic() - start, "s")
    yield Row("stored", cluster.stored_at_rest(STEADY_SECONDS) / MIB, "MiB")

    start = time.monotonic()
    in_threads(lambda number: numbered(cluster.mount, number).unlink(), (n for n in numbers if n not in kept))
    deleted = time.monotonic()
    yield Row("delete nine in ten", deleted - start, "s")
    while (stored := cluster.stored()) > most * live and time.monotonic() - deleted < options.patience:
        time.sleep(1)
    outcome = "fell" if stored <= most * live else "did not fall"
    yield Row(f"storage then {outcome} to {most} times what is live in", time.monotonic() - deleted, "s")
    stored = cluster.stored_at_rest(options.rest)
    yield Row("live", live / MIB, "MiB")
    yield Row("stored, at rest", stored / MIB, "MiB")
    yield Row("stored over live", stored / live, "", most)
    with cluster.fresh_mount() as mount:
        for number in kept:
            if numbered(mount, number).read_bytes() != content(number):
                raise Failure(f"file {number} is wrong")


def longest_pause(directory: Path, stop: threading.Event) -> float:
    """Makes small files and synced appends until it is stopped, and gives the longest that either took."""
    longest = 0.0
    with (directory / "log").open("ab", buffering=0) as log:
        for number in itertools.count():
            start = time.monotonic()
            (directory / str(number)).write_bytes(b"a small file\n")
            created = time.monotonic()
            log.write(b"a record\n")
            os.fsync(log.fileno())
            longest = max(longest, created - start, time.monotonic() - created)
            if stop.wait(0.02):
                break
    return longest


def snapshot(cluster: Cluster, options: Options) -> Iterator[Row]:
    """Take and delete a snapshot of many names, while a writer works in the same tree."""
    tree, frozen, leader = cluster.mount / "tree", cluster.mount / "frozen", cluster.leader_pid()

    def beside_a_writer(step: str, *arguments: str | Path) -> Iterator[Row]:
        directory, stop = tree / step, threading.Event()
        directory.mkdir()
        reset_peak_memory(leader)
        before = memory_mib(leader, "VmRSS")
        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(longest_pause, directory, stop)
            try:
                time.sleep(1)
                seconds = timed(cluster.cairn, "snapshot", *arguments)
                # The command may leave work to the background.
                time.sleep(options.rest)
            finally:
                stop.set()
        yield Row(f"{step} a snapshot of {options.names:,} names", seconds, "s")
        yield Row("the writer's longest pause", writer.result(), "s", 1)
        yield Row("the leader's peak memory grew by", memory_mib(leader, "VmHWM") - before, "MiB")

    make_directories(tree / "names", options.names)
    in_threads(lambda number: numbered(tree / "names", number).write_bytes(b""), range(options.names))
    yield from beside_a_writer("take", tree, frozen)
    found = sum(len(os.listdir(directory)) for directory in (frozen / "names").iterdir())
    if found != options.names:
        raise Failure(f"the snapshot has {found} of {options.names} names")
    yield from beside_a_writer("delete", "--delete", frozen)
    if frozen.exists():
        raise Failure("the snapshot is still there")


PARTS = [header, copy, scatter, delete, snapshot]
COUNTS = [
    ("--large-mib", 10_240, "the file's size in header and copy"),
    ("--scattered-mib", 1024, "the file's size in scatter"),
    ("--writes", 100_000, "random writes in scatter"),
    ("--files", 100_000, "files in delete"),
    ("--file-bytes", 16_384, "the size of each"),
    ("--names", 340_000, "files in snapshot"),
    ("--compression", 16, "about how many times the large files compress; 1 for not at all"),
    ("--rest", 30, "seconds without change after which background work is taken to be over"),
]

if __name__ == "__main__":
    sys.exit(rig.main(rig.parser(__doc__, PARTS, COUNTS), PARTS, Options()))
