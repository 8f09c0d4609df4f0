#!/usr/bin/env python3
"""Measures the trash, and backups beside restic's, and checks what each gives back.

    tools/benches/undo.py target/release --source /usr/src/linux-source-6.1.tar.xz

It needs restic. Each part starts a cluster of its own, with three replicas, in a temporary directory, which
also holds the backups. The exit status is 1 if a target is missed or a part fails.
"""

import json
import os
import random
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import rig
from rig import MIB, Cluster, Failure, Row, in_threads, make_directories, numbered, run, timed

CHANGED_FILES = 10
# A file's size is one of these. The masters keep the first three, and the last goes to a pack.
FILE_BYTES = [300, 2000, 6000, 30_000]


class Options(rig.Options):
    source: Path | None
    files: int
    removed: int
    rounds: int
    log_mib: int


def listing(tree: Path) -> list[str]:
    """All that `diff` does not compare."""
    return sorted(run("find", tree, "-printf", "%P %y %m %U %G %T@ %l\n").splitlines())


def check_same(original: Path, copy: Path) -> None:
    run("diff", "--recursive", "--brief", "--no-dereference", original, copy)
    if listing(original) != listing(copy):
        raise Failure(f"the modes, owners or times in {copy} are wrong")


def first_backups(cluster: Cluster) -> Iterator[Row]:
    run(*restic(cluster), "init")
    ours, theirs = back_up_with_both(cluster)
    yield Row("first backup", ours, "s")
    yield Row("restic's", theirs, "s")
    yield Row("restic's time over Cairn's", theirs / ours, "", at_least=1)


def restic(cluster: Cluster) -> list[str | Path]:
    places: list[str | Path] = ["--repo", cluster.root / "restic", "--cache-dir", cluster.root / "cache"]
    return ["env", "RESTIC_PASSWORD=bench", "restic", "--quiet", *places]


def back_up_with_both(cluster: Cluster) -> tuple[float, float]:
    """Cairn goes first, so that restic gets whatever is cached by then."""
    os.sync()
    ours = timed(cluster.cairn, "backup", cluster.mount, cluster.root / "vault")
    os.sync()
    return ours, timed(*restic(cluster), "backup", cluster.mount)


def source(cluster: Cluster, options: Options) -> Iterator[Row]:
    """Copy a source tree in, remove it, restore it from the trash, and back it up."""
    if options.source is None:
        raise Failure("give --source")
    original, copy = cluster.root / "source", cluster.mount / "source"
    original.mkdir()
    run("tar", "--extract", "--file", options.source, "--directory", original)
    os.sync()
    copied = timed("cp", "-a", original, copy)
    yield Row(f"cp -a of {len(listing(original)):,} names", copied, "s")
    yield Row("rm -rf", timed("rm", "-rf", copy), "s")
    restored = timed(cluster.cairn, "trash", "restore", copy)
    yield Row("cairn trash restore", restored, "s")
    yield Row("its time over the copy's", restored / copied, "", 0.1)
    with cluster.fresh_mount() as mount:
        check_same(original, mount / "source")

    yield from first_backups(cluster)
    rescued = cluster.root / "rescued"
    seconds = timed(cluster.cairn, "restore", cluster.root / "vault", rescued, "--path", "source")
    yield Row("cairn restore, to a plain directory", seconds, "s")
    check_same(original, rescued)
    seconds = timed(cluster.cairn, "restore", cluster.root / "vault", cluster.mount / "back")
    yield Row("cairn restore, to the mount", seconds, "s")
    check_same(original, cluster.mount / "back" / "source")


def content(number: int) -> bytes:
    """It compresses to about half."""
    return random.Random(number).randbytes(FILE_BYTES[number % len(FILE_BYTES)] // 2).hex().encode()


def make_files(tree: Path, files: int) -> None:
    make_directories(tree, files)
    in_threads(lambda number: numbered(tree, number).write_bytes(content(number)), range(files))


def remove(cluster: Cluster, options: Options) -> Iterator[Row]:
    """Remove trees with the trash and without it, in turns."""
    rates: dict[str, list[float]] = {"1d": [], "0": []}
    for number in range(options.rounds):
        for keep in sorted(rates, reverse=number % 2 == 1):
            tree = cluster.mount / f"{keep}-{number}" / "tree"
            make_files(tree, options.removed)
            run(cluster.cairn, "trash", "keep", tree.parent, keep)
            rates[keep].append(options.removed / timed("rm", "-r", tree))
    if cluster.status()["trash"]["items"] < options.rounds * options.removed:
        raise Failure("the trash does not have the files")
    yield Row(f"rm -r into the trash, median of {options.rounds}", statistics.median(rates["1d"]), "files/s")
    yield Row("rm -r with no trash", statistics.median(rates["0"]), "files/s")
    slowdowns = [without / kept - 1 for kept, without in zip(rates["1d"], rates["0"], strict=True)]
    yield Row("the trash adds, median of the pairs", 100 * statistics.median(slowdowns), "%", 5)


def files(cluster: Cluster, options: Options) -> Iterator[Row]:
    """Back up many small files, change ten, and back them up again."""
    make_files(cluster.mount, options.files)
    yield from first_backups(cluster)
    for number in random.Random(1).sample(range(options.files), CHANGED_FILES):
        numbered(cluster.mount, number).write_bytes(content(options.files + number))
    ours, theirs = back_up_with_both(cluster)
    yield Row(f"second backup, of {options.files:,} files with ten changed", ours, "s")
    yield Row("restic's", theirs, "s")
    yield Row("restic's time over Cairn's", theirs / ours, "", at_least=5)
    run(cluster.cairn, "restore", cluster.root / "vault", cluster.root / "rescued")
    check_same(cluster.mount, cluster.root / "rescued")


def log(cluster: Cluster, options: Options) -> Iterator[Row]:
    """Back up a large log, append one line, and back it up again."""
    path, vault = cluster.mount / "log", cluster.root / "vault"
    with path.open("ab", buffering=0) as file:
        for mib in range(options.log_mib):
            noise = random.Random(mib).randbytes(MIB // 32).hex().encode()
            lines = (noise[at : at + 64].ljust(1023) + b"\n" for at in range(0, len(noise), 64))
            file.write(b"".join(lines))
    seconds = timed(cluster.cairn, "backup", cluster.mount, vault)
    yield Row(f"first backup of {options.log_mib:,} MiB", seconds, "s")
    with path.open("ab") as file:
        file.write(b"one more line\n")
    start = time.monotonic()
    report = json.loads(run(cluster.cairn, "backup", cluster.mount, vault, "--json"))
    yield Row("second backup, after one more line", time.monotonic() - start, "s")
    yield Row("it added", report["added_bytes"] / 1024, "KiB", 64)
    run(cluster.cairn, "restore", vault, cluster.mount / "back", "--path", "log")
    run("cmp", path, cluster.mount / "back")


PARTS = [source, remove, files, log]
COUNTS = [
    ("--files", 100_000, "files in files"),
    ("--removed", 2000, "files in each tree of remove"),
    ("--rounds", 15, "pairs of trees in remove"),
    ("--log-mib", 10_240, "the size of the log"),
]

if __name__ == "__main__":
    parser = rig.parser(__doc__, PARTS, COUNTS)
    parser.add_argument("--source", type=Path, metavar="TAR", help="the tree for the part source")
    sys.exit(rig.main(parser, PARTS, Options()))
