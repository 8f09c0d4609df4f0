#!/usr/bin/env python3
"""Times mr beside DuckDB, Spark and GNU sort, all in one directory, and checks their answers.

    target/venv/bin/python tools/benches/mr.py MNT/bench --source /usr/src/linux-source-6.1.tar.xz

It needs `mr`, GNU time and Java on the PATH, and the Python packages duckdb and pyspark. The inputs are
made once and kept. The exit status is 1 if a target is missed.
"""

import argparse
import functools
import os
import random
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
TEXT_BYTES = 500 * MIB
RECORDS = 5_000_000
MEMORY_MIB = 512
RIVALS = ["DuckDB", "Spark", "GNU sort"]
# How many times a rival's speed mr is to have.
TARGETS: dict[str, dict[str, float]] = {
    "wordcount": {"DuckDB": 3, "Spark": 5},
    "sort": {"DuckDB": 1.5, "Spark": 3},
}
CORES = len(os.sched_getaffinity(0))

# Every engine gets the same job: read lines and write lines. All but Spark, which cannot, sync them.
LINES = (
    "read_csv('{input}', columns = {{'line': 'varchar'}}, delim = E'\\x01', quote = '', escape = '', "
    "header = false, auto_detect = false)"
)
AS_LINES = "(format csv, header false, delimiter '\t', quote '', escape '')"
DUCKDB = """
import duckdb, os
db = duckdb.connect(config={{"temp_directory": {temporary!r}}})
db.execute({query!r})
os.fsync(os.open({output!r}, os.O_RDONLY))
"""
DUCKDB_QUERIES = {
    "wordcount": "select word, count(*) from "
    "(select unnest(string_split(replace(line, chr(9), ' '), ' ')) as word "
    f"from {LINES}) where word <> '' group by word",
    "sort": f"select line from {LINES} order by line",
}
SPARK = """
from pyspark.sql import SparkSession, functions as f
spark = (SparkSession.builder.master("local[{cores}]").config("spark.driver.memory", "4g")
    .config("spark.sql.shuffle.partitions", 8).config("spark.ui.enabled", False)
    .config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1").getOrCreate())
lines = spark.read.text({input!r})
({query}).write.text({output!r})
"""
SPARK_QUERIES = {
    "wordcount": r"""lines.select(f.explode(f.split("value", "[ \t]+")).alias("word")).where("word <> ''")
        .groupBy("word").count().select(f.concat_ws("\t", "word", "count"))""",
    "sort": 'lines.orderBy("value")',
}


@dataclass
class Run:
    seconds: float
    peak_mib: float


def write_text(source: Path, target: Path) -> None:
    """The first 500 MiB of C files, less the few with bytes that the engines would read differently."""
    plain = bytes([9, 10, *range(32, 127)])
    written = 0
    with tarfile.open(source, "r|*") as archive, target.open("wb", MIB) as out:
        for member in archive:
            file = (
                archive.extractfile(member)
                if member.isfile() and member.name.endswith((".c", ".h"))
                else None
            )
            content = file.read() if file else b""
            if content.endswith(b"\n") and not content.translate(None, plain):
                written += out.write(content)
            if written >= TEXT_BYTES:
                return


def write_records(target: Path) -> None:
    """As in the sort benchmark: ten random characters, the record's number, and a filler that compresses."""
    chance = random.Random(1)
    printable = bytes(35 + byte % 92 for byte in range(256))
    fillers = [b"".join(b"%X" % chance.randrange(16) * 4 for _ in range(13)) + b"0" for _ in range(65536)]
    with target.open("wb", MIB) as out:
        for first in range(0, RECORDS, 10_000):
            keys = chance.randbytes(100_000).translate(printable)
            picks = enumerate(chance.choices(fillers, k=10_000))
            out.write(
                b"".join(b"%s  %032X  %s\n" % (keys[n * 10 : n * 10 + 10], first + n, it) for n, it in picks)
            )


def ensure(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial := path.with_name("_partial"))
        partial.rename(path)
    return path


def tenfold(directory: Path, job: str, one: Path) -> Path:
    """Ten copies with their letters rotated, so that each has other words and keys."""

    def rotate(target: Path, by: int) -> None:
        def turned(letters: bytes) -> bytes:
            return letters[by:] + letters[:by]

        lower, upper = bytes(range(97, 123)), bytes(range(65, 91))
        table = bytes.maketrans(lower + upper, turned(lower) + turned(upper))
        with one.open("rb") as text, target.open("wb") as out:
            while block := text.read(MIB):
                out.write(block.translate(table))

    for n in range(10):
        ensure(directory / f"{job}-10" / str(n), functools.partial(rotate, by=n))
    return directory / f"{job}-10"


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def summarise(results: list[Run]) -> Run:
    return Run(statistics.median(run.seconds for run in results), max(run.peak_mib for run in results))


def measure(command: list[str], output: Path, runs: int) -> Run:
    """The median time from start to exit, and the peak memory of the largest process."""
    results = []
    for _ in range(runs):
        remove(output)
        with tempfile.NamedTemporaryFile("r") as peak:
            began = time.monotonic()
            done = subprocess.run(
                ["time", "-f", "%M", "-o", peak.name, *command], capture_output=True, text=True, check=False
            )
            seconds = time.monotonic() - began
            if done.returncode:
                sys.exit(f"{command[0]} failed:\n{done.stderr[-3000:]}")
            results.append(Run(seconds, int(peak.read()) / 1024))
    return summarise(results)


def digest(output: Path, ordered: bool) -> int:
    """A checksum of the whole, or if the order is free, the sum of the lines' checksums."""
    total = 0
    for part in sorted(output.glob("part-*")) if output.is_dir() else [output]:
        with part.open("rb", MIB) as text:
            if ordered:
                while block := text.read(MIB):
                    total = zlib.crc32(block, total)
            else:
                total += sum(map(zlib.crc32, text))
    return total


def commands(job: str, source: Path, output: Path, temporary: str, rivals: list[str]) -> dict[str, list[str]]:
    copy = f"copy ({DUCKDB_QUERIES[job].format(input=source)}) to '{output}' {AS_LINES}"
    spark = SPARK.format(cores=CORES, input=str(source), output=str(output), query=SPARK_QUERIES[job])
    engines = {
        "mr": ["mr", job, str(source), "-o", str(output)],
        "DuckDB": [sys.executable, "-c", DUCKDB.format(temporary=temporary, query=copy, output=str(output))],
        "Spark": [sys.executable, "-c", spark],
    }
    if job == "sort":
        engines["GNU sort"] = [
            "sh",
            "-c",
            'LC_ALL=C sort -S1G "$0" >"$1" && sync "$1"',
            str(source),
            str(output),
        ]
    return {engine: command for engine, command in engines.items() if engine in ["mr", *rivals]}


class Report:
    def __init__(self) -> None:
        self.missed = False

    def figure(self, what: str, run: Run) -> None:
        print(f"{what:<32}{run.seconds:8.2f} s {run.peak_mib:6.0f} MiB", flush=True)

    def target(self, what: str, met: bool) -> None:
        self.missed |= not met
        print(f"  {'met' if met else 'MISSED'}: {what}", flush=True)


def latency(line: Path, output: Path, rivals: list[str], report: Report) -> None:
    """What each engine takes to start and stop, which is in its other times too."""
    with tempfile.TemporaryDirectory() as temporary:
        for engine, command in commands("wordcount", line, output, temporary, rivals).items():
            run = measure(command, output, 11 if engine == "mr" else 1)
            report.figure(f"one line, {engine}", run)
            if engine == "mr":
                report.target("under 0.3 s", run.seconds < 0.3)


def compare(job: str, source: Path, output: Path, runs: int, rivals: list[str], report: Report) -> None:
    """The engines take turns, so that a slow spell of the machine falls on all of them."""
    results: dict[str, list[Run]] = {}
    answers = set()
    with tempfile.TemporaryDirectory() as temporary:
        for turn in range(runs):
            for engine, command in commands(job, source, output, temporary, rivals).items():
                results.setdefault(engine, []).append(measure(command, output, 1))
                if turn == 0:
                    answers.add(digest(output, ordered=job == "sort"))
    medians = {engine: summarise(each) for engine, each in results.items()}
    for engine, run in medians.items():
        report.figure(f"{job}, {engine}", run)
    report.target("all engines give the same answer", len(answers) == 1)
    for engine, least in TARGETS[job].items():
        if engine in medians:
            ratio = medians[engine].seconds / medians["mr"].seconds
            report.target(f"{ratio:.1f} times {engine}'s speed, of at least {least}", ratio >= least)


def scale(job: str, one: Path, ten: Path, output: Path, runs: int, report: Report) -> None:
    small = measure(["mr", job, str(one), "-o", str(output)], output, runs)
    large = measure(["mr", job, str(ten), "-o", str(output)], output, 1)
    report.figure(f"{job}, mr", small)
    report.figure(f"{job}, mr, ten times", large)
    ratio = large.seconds / small.seconds
    report.target(f"{ratio:.1f} times as long, of at most 13", ratio <= 13)
    report.target(f"{large.peak_mib:.0f} MiB, of at most {MEMORY_MIB}", large.peak_mib <= MEMORY_MIB)


def main() -> int:
    parts = ["latency", "wordcount", "sort", "wordcount-10", "sort-10"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path, help="on the mount")
    parser.add_argument("--source", type=Path, required=True, help="a tar archive of the Linux source")
    parser.add_argument("--runs", type=int, default=3, help="how many runs each median is of")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts, help="the parts to run")
    parser.add_argument("--beside", nargs="*", choices=RIVALS, default=RIVALS, help="the other engines")
    parser.add_argument("--prepare", action="store_true", help="only make those parts' inputs")
    options = parser.parse_args()
    directory, report = options.directory.absolute(), Report()
    output = directory / "out"
    inputs = {
        "latency": ensure(directory / "line", lambda target: target.write_text("one line\n")),
        "wordcount": ensure(directory / "text", lambda target: write_text(options.source, target)),
        "sort": ensure(directory / "records", write_records),
    }
    for part in options.only:
        if part not in inputs:
            job = part.removesuffix("-10")
            inputs[part] = tenfold(directory, job, inputs[job])
    for part in [] if options.prepare else options.only:
        job = part.removesuffix("-10")
        if part == "latency":
            latency(inputs[part], output, options.beside, report)
        elif part == job:
            compare(job, inputs[job], output, options.runs, options.beside, report)
        else:
            scale(job, inputs[job], inputs[part], output, options.runs, report)
    remove(output)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
