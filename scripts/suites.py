#!/usr/bin/env python3
"""Runs the workspace's test suites side by side, and prints each one's output when it ends.

The arguments name tests to leave out.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CARGO_TEST = ["cargo", "test", "--locked", "--workspace", "--no-fail-fast"]
# Tests mostly wait for timers and disks, and a suite's last tests would leave the machine idle.
SUITES_AT_ONCE = 2
TESTS_AT_ONCE = len(os.sched_getaffinity(0)) + 1
# These take longest, so they begin first.
LONGEST = ["semantics", "failures", "cli", "product"]
# The simulation needs no real clock, so it gets the time that the others spend waiting.
IDLE = "seeds"
# It compiles a release, which would hold up the timed tests of any other suite.
ALONE = "upgrade"


@dataclass
class Suite:
    name: str
    command: list[str]
    directory: Path


def built_suites(options: list[str]) -> list[Suite]:
    build = [*CARGO_TEST, "--no-run", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    suites = []
    for message in map(json.loads, messages.splitlines()):
        if message.get("executable") and message["profile"]["test"]:
            directory = Path(message["manifest_path"]).parent
            suites.append(Suite(message["target"]["name"], [message["executable"], *options], directory))
    return suites


def passes(suite: Suite, niceness: int = 0) -> bool:
    began = time.monotonic()
    ended = subprocess.run(
        ["nice", "-n", str(niceness), *suite.command],
        cwd=suite.directory,
        env={"RUST_TEST_THREADS": str(TESTS_AT_ONCE), **os.environ},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    verdict = "ok" if ended.returncode == 0 else "FAILED"
    print(f"Suite {suite.name}: {verdict} in {time.monotonic() - began:.0f} s\n{ended.stdout}", flush=True)
    return ended.returncode == 0


def place_in_queue(suite: Suite) -> int:
    return LONGEST.index(suite.name) if suite.name in LONGEST else len(LONGEST)


def main() -> int:
    suites = sorted(built_suites([f"--skip={name}" for name in sys.argv[1:]]), key=place_in_queue)
    idle = [suite for suite in suites if suite.name == IDLE]
    idle.append(Suite("documentation", [*CARGO_TEST, "--doc"], ROOT))
    timed = [suite for suite in suites if suite.name not in (IDLE, ALONE)]
    background, foreground = ThreadPoolExecutor(1), ThreadPoolExecutor(SUITES_AT_ONCE)
    try:
        idle_runs = [background.submit(passes, suite, 19) for suite in idle]
        timed_runs = [foreground.submit(passes, suite) for suite in timed]
        results = [run.result() for run in as_completed(timed_runs)]
        results += [passes(suite) for suite in suites if suite.name == ALONE]
        results += [run.result() for run in idle_runs]
    finally:
        # After Ctrl-C, no further suite begins.
        background.shutdown(wait=False, cancel_futures=True)
        foreground.shutdown(wait=False, cancel_futures=True)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
