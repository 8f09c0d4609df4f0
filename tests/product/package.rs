//! The Debian package: what lintian says of it, and its life on a machine that boots systemd.

use crate::{PROGRAMS, blocks, harness::Sandbox, isolated, source};
use std::{fs, path::Path};

pub const PAGE: &str = "docs/guide/install.md";

/// A sandbox with the package in its directory `target`.
fn with_package() -> Sandbox {
    let sandbox = Sandbox::new();
    let built = Path::new(env!("CARGO_BIN_EXE_cairn")).parent().unwrap();
    sandbox.sh(&format!(
        "mkdir target; '{}' '{}' target",
        source("scripts/package").display(),
        built.display()
    ));
    sandbox
}

#[test]
fn lintian_finds_no_error_and_the_changelog_is_of_this_version() {
    let sandbox = with_package();
    // Only a release's package is compressed.
    let excused = "uses-no-compression-for-control-tarball,uses-no-compression-for-data-tarball";
    sandbox.sh(&format!(
        "TMPDIR=$PWD lintian --no-cfg --allow-root --fail-on error --suppress-tags {excused} target/*.deb"
    ));
    let version = sandbox
        .sh("dpkg-deb --fsys-tarfile target/*.deb | tar -xO ./usr/share/doc/cairn/changelog.gz |
        gunzip | dpkg-parsechangelog --file - --show-field Version");
    assert_eq!(version.trim(), env!("CARGO_PKG_VERSION"));
}

#[test]
fn installed_as_the_manual_says_its_units_run_under_systemd_and_keep_a_file_across_boots() {
    let sandbox = with_package();
    let manual = blocks(PAGE, "console").concat();
    let commands: Vec<&str> = manual.lines().map(|line| line.strip_prefix("# ").unwrap()).collect();
    fs::write(sandbox.path("manual"), commands.join("\n")).unwrap();
    let settings = format!("MANUAL=$(cat manual) PROGRAMS='{}'", PROGRAMS.join(" "));
    isolated(
        &sandbox,
        &[&settings, include_str!("fresh_machine.sh"), include_str!("installed.sh")].join("\n"),
    );
}
