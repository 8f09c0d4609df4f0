#!/usr/bin/env python3
"""Builds the release after this one: a copy of the source with added fields, a call and a command.

Usage: next.py TARGET_DIR [OPTIONS OF CARGO BUILD]. It leaves `cairn` and `chunkd` in TARGET_DIR/next/bin.
`cairn greet` makes the call, which logs the command, which counts in an added field of a row.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ["cairn", "chunkd"]
CRATES = ["chunkd", "cli", "client", "master", "mount", "wire"]

GREET_IN_LEADER = """
impl Leader {
    pub async fn greet(&self) -> cairn_wire::master_api::Answer {
        self.commit(Command::Greet).await?;
        Ok(cairn_wire::master_api::Reply::Greeted(self.state().await.meta.added))
    }
}
"""

GREET_IN_CLI = """
async fn greet(target: admin::Target) -> anyhow::Result<()> {
    println!("{:?}", target.connect()?.call(&cairn_wire::master_api::Request::Greet).await?);
    Ok(())
}
"""


def read_source():
    """Every file that Cargo may look at, by its path in the tree."""
    files = {}
    for directory, subdirectories, names in os.walk(ROOT):
        subdirectories[:] = [name for name in subdirectories if name != "target" and name[0] != "."]
        for path in (Path(directory, name) for name in names):
            if path.suffix in (".rs", ".proto", ".toml", ".lock", ".css", ".js", ".md"):
                files[str(path.relative_to(ROOT))] = path.read_text()
    return files


def patch(files):
    def edit(tree, pattern, replacement):
        """Changes the first match in the one file under `tree` that has one, wherever that has moved."""
        found = [
            path for path in files if path.startswith(tree) and re.search(pattern, files[path], re.DOTALL)
        ]
        if len(found) != 1:
            sys.exit(f"next.py: {pattern} should be in one file under {tree}, and is in {found}")
        files[found[0]] = re.sub(pattern, replacement, files[found[0]], count=1, flags=re.DOTALL)

    def add_field(tree, struct):
        edit(tree, rf"(pub struct {struct} \{{.*?\n)\}}", r"\1#[serde(default)] pub added: u64,\n}")

    def add_variant(tree, enum, variant):
        edit(tree, rf"(enum {enum} \{{)", rf"\1 {variant},")

    def add_arm(tree, before, arm):
        edit(tree, rf"\n( *{before}[^\n]* =>)", rf"\n{arm},\n\1")

    # Another version shares the built dependencies, and is never taken for the real crates.
    edit("Cargo.toml", r'\nversion = "([^"]*)"', r'\nversion = "\1-next"')
    edit("fs/wire/src", r"const OWN: Level = ([^;]*);", r"const OWN: Level = Level(\1.0 + 1);")

    # In a call, in answers and rows, in a command, and in the row that every checkpoint has.
    add_field("fs/wire/src", "Heartbeat")
    add_field("fs/wire/src", "Attr")
    add_field("fs/wire/src", "Summary")
    add_field("fs/master/src", "Meta")

    add_variant("fs/master/src", "Command", "Greet")
    add_arm("fs/master/src", r"Command::RaiseLevel \{ level", "Command::Greet => self.meta.added += 1")
    edit(
        "fs/master/src",
        r"(fn level\(&self\) -> Level \{\s*match self \{)",
        r"\1 Command::Greet => Level::OWN,",
    )
    # Every other match treats it as it does the command that is most like it.
    for path in files:
        if path.startswith("fs/master/src"):
            files[path] = files[path].replace(
                "Command::RaiseLevel { .. }", "Command::Greet | Command::RaiseLevel { .. }"
            )

    add_variant("fs/wire/src/master_api", "Request", "Greet")
    add_variant("fs/wire/src/master_api", "Reply", "Greeted(u64)")
    add_arm("fs/master/src", "Request::Status", "Request::Greet => leader.greet().boxed()")
    edit("fs/master/src/state", r"\| Request::Status", "| Request::Greet | Request::Status")
    files["fs/master/src/leader/upgrade.rs"] += GREET_IN_LEADER

    add_variant("tools/cairn/src/lib.rs", "Command", "Greet(admin::Target)")
    add_arm(
        "tools/cairn/src/lib.rs", r"Command::Status\(", "Command::Greet(target) => block_on(greet(target))"
    )
    files["tools/cairn/src/lib.rs"] += GREET_IN_CLI

    # As examples, they have their dependencies' features as the tests do, and overwrite no executable.
    for program in PROGRAMS:
        files["Cargo.toml"] += f'\n[[example]]\nname = "next-{program}"\npath = "tools/bin/{program}.rs"\n'


def write_source(files, copy):
    """Leaves alone what has not changed, so that Cargo does not build it again."""
    for path in copy.rglob("*.rs"):
        if str(path.relative_to(copy)) not in files:
            path.unlink()
    for name, text in files.items():
        path = copy / name
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


def main():
    target, options = Path(sys.argv[1]), sys.argv[2:]
    files, copy = read_source(), target / "next/source"
    patch(files)
    write_source(files, copy)
    command = [os.environ.get("CARGO", "cargo"), "build", "--offline", "--target-dir", target, *options]
    command += ["--no-default-features", "--features", "fs"]
    command += [f"--example=next-{program}" for program in PROGRAMS]
    # Optimising them would take longer than the test does.
    command += [f"--config=profile.dev.package.cairn-{crate}.opt-level=0" for crate in CRATES]
    # `cargo test` sets these for the test. A build script that watches them would have all be built again.
    of_test = ("CARGO_MANIFEST_", "CARGO_PKG_", "OUT_DIR")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(of_test)}
    subprocess.run(command, cwd=copy, env=environment, check=True)
    shutil.rmtree(target / "next/bin", ignore_errors=True)
    (target / "next/bin").mkdir()
    for program in PROGRAMS:
        os.link(target / f"debug/examples/next-{program}", target / "next/bin" / program)


if __name__ == "__main__":
    main()
