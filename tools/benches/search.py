"""Measures `search` on the documentation of Python and Rust. docs/search.md has the method.

    target/venv/bin/python tools/benches/search.py MOUNT python|rust

It needs `search` on the PATH, wget, nginx, Debian's python3-doc and rustup's rust-docs.
"""

import contextlib
import html
import json
import os
import random
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

PYTHON = Path("/usr/share/doc/python3/html").resolve()
RUST = Path(
    subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip(), "share/doc/rust/html"
)
QUERIES = 1000
Questions = dict[str, set[str]]


@contextlib.contextmanager
def running(*command: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def web_server(root: Path, work: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (work / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {work}/pid; error_log /dev/null; events {{}} http {{"
        f"include /etc/nginx/mime.types; access_log off; server {{ listen {address}; root {root}; }} }}"
    )
    with running("nginx", "-c", f"{work}/nginx.conf"):
        time.sleep(1)
        yield f"http://{address}/"


def python_questions() -> Questions:
    """Each module's name, from the index of modules."""
    links = re.findall(r'<a href="([^"#]+)#module-([\w.]+)"', (PYTHON / "py-modindex.html").read_text())
    return {name: {page} for page, name in links}


def rust_questions() -> Questions:
    """Each type's and trait's name, from the list of all items. It may have a page in several modules and crates."""
    questions: Questions = {}
    pattern = r'href="([\w/]*(?:struct|enum|trait|union)\.(\w+)\.html)"'
    for page, name in re.findall(pattern, (RUST / "std/all.html").read_text()):
        questions.setdefault(name, set()).update(f"{crate}/{page}" for crate in ["std", "core", "alloc"])
    return questions


def fts5(root: Path, pages: list[str]) -> Callable[[str], list[str]]:
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE pages USING fts5(page UNINDEXED, title, body)")
    for page in pages:
        file = root / page.split("?")[0]
        source = (file / "index.html" if file.is_dir() else file).read_text(errors="replace")
        title = "".join(re.findall(r"<title>(.*?)</title>", source, re.DOTALL)[:1])
        body = re.sub(
            r"<(script|style|title)\b.*?</\1>|<[^>]*>", " ", source.replace("<wbr>", ""), flags=re.DOTALL
        )
        database.execute(
            "INSERT INTO pages VALUES (?, ?, ?)", (page, html.unescape(title), html.unescape(body))
        )
    query = "SELECT page FROM pages WHERE pages MATCH ? ORDER BY bm25(pages) LIMIT 10"
    return lambda name: [page for (page,) in database.execute(query, (f'"{name}"',))]


def judge(engine: str, questions: Questions, answer: Callable[[str], list[str]]) -> None:
    scores = [
        next((1 / place for place, page in enumerate(answer(name), 1) if page in right), 0)
        for name, right in questions.items()
    ]
    first, mean = scores.count(1) / len(scores), sum(scores) / len(scores)
    print(f"{engine}: first for {first:.1%} of {len(scores)} names, mean reciprocal rank {mean:.3f}")


def compare_with_wget(seed: str, pages: list[str], work: Path) -> None:
    subprocess.run(["wget", "-q", "-r", "-l", "inf", "-nH", "-P", work / "wget", seed], check=False)
    fetched = {str(file.relative_to(work / "wget")): file for file in (work / "wget").rglob("*.html")}
    theirs = {page for page, file in fetched.items() if b'http-equiv="refresh"' not in file.read_bytes()}
    ours = {re.sub(r"(^|/)$", r"\1index.html", page) for page in pages}
    missed, more = sorted(theirs - ours), [page for page in ours - theirs if page.endswith(".html")]
    print(
        f"wget has {len(theirs)} HTML pages; missed {len(missed)} {missed[:5]}; beyond them {len(more)} {more[:5]}"
    )


def measure(index: str, site: str, work: Path) -> None:
    root = {"python": PYTHON, "rust": RUST}[site]
    with web_server(root, work) as base:
        began = time.monotonic()
        crawl = subprocess.Popen(["search", "crawl", base, "--index", index])
        _, status, usage = os.wait4(crawl.pid, 0)
        if status:
            sys.exit("the crawl failed")
        print(f"{time.monotonic() - began:.0f} s; the largest process peaked at {usage.ru_maxrss >> 10} MiB")
        listed = json.loads(subprocess.check_output(["search", "pages", "--index", index, "--json"]))
        pages = [urllib.parse.unquote(page["url"].removeprefix(base)) for page in listed]
        compare_with_wget(base, pages, work)
    questions = python_questions() if site == "python" else rust_questions()
    with running("search", "serve", "--index", index, "--listen", "127.0.0.1:0") as server:
        api = next(iter(server.stdout or [])).strip()

        def ask(query: str) -> list[str]:
            with urllib.request.urlopen(f"{api}/api/search?q={urllib.parse.quote(query)}") as reply:
                return [found["url"].removeprefix(base) for found in json.load(reply)]

        ask("first")
        chance, times = random.Random(1), []
        prose = re.findall(r"\b[a-z]{3,}\b", re.sub(r"<[^>]*>", " ", (RUST / "std/index.html").read_text()))
        for turn in range(QUERIES):
            words = " ".join(prose[(at := chance.randrange(len(prose))) : at + 2])
            began = time.monotonic()
            ask([chance.choice(list(questions)), words, f'"{words}"'][turn % 3])
            times.append(1000 * (time.monotonic() - began))
        times.sort()
        print(
            f"queries: median {times[QUERIES // 2]:.1f} ms, 99th percentile {times[QUERIES * 99 // 100]:.1f} ms"
        )
        judge("search", questions, ask)
        judge("FTS5", questions, fts5(root, pages))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        measure(f"{sys.argv[1]}/{sys.argv[2]}", sys.argv[2], Path(directory))
