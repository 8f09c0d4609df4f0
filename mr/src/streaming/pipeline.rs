//! Finds the failed stages of a command's pipelines. A shell reports only the last stage's status.
//!
//! `pipefail` would not do. It fails `sort | head`, and changes the course of a script that tests such a pipeline. So
//! bash writes down each pipeline's statuses, and they are judged here. A stage that meets a closed pipe may end with
//! any status, as Python's 1, so a `cat` is put after each: if that died of SIGPIPE, the stage's reader had gone.

use std::process::Command;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// How a shell reports SIGPIPE.
const CLOSED_PIPE: u8 = 128 + libc::SIGPIPE as u8;
/// Runs before every command, in subshells too, and notes the last pipeline if a stage before its last has failed.
const PRELUDE: &str = concat!(
    r#"_mr_note() { [[ $1 =~ ^(0\ )*[0-9]*$ ]] || echo "$1" >>"$_mr_file"; }; _mr_file=$1; shift; set -T; "#,
    r#"_mr_trap='_mr_note "${PIPESTATUS[*]}"'; "#,
    r#"trap "$_mr_trap"'; [[ $_mr_shell == $BASHPID ]] || { _mr_shell=$BASHPID; trap "$_mr_trap" EXIT; }' DEBUG; "#,
);

pub struct Pipelines {
    script: String,
    /// Every other stage is a `cat` of ours.
    has_relays: bool,
    /// It was written for bash, and not for `/bin/sh`.
    is_for_bash: bool,
    statuses: NamedTempFile,
}

/// The places of the bars that stand alone and outside quotes, and the command without what is in single quotes.
fn scan(command: &str) -> (Vec<usize>, String) {
    let (bytes, mut found, mut outside) = (command.as_bytes(), Vec::new(), String::new());
    let (mut quote, mut escaped) = (None, false);
    for (at, &byte) in bytes.iter().enumerate() {
        if quote != Some(b'\'') {
            outside.push(byte.into());
        }
        match (quote, byte) {
            _ if escaped => escaped = false,
            (None | Some(b'"'), b'\\') => escaped = true,
            (Some(open), _) if byte == open => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'|')
                if !matches!(bytes[..at].last(), Some(b'|' | b'>')) && bytes.get(at + 1) != Some(&b'|') =>
            {
                found.push(at)
            }
            _ => {}
        }
    }
    (found, outside)
}

impl Pipelines {
    /// `None` if the command has no pipeline.
    pub fn watch(command: &str, is_for_bash: bool) -> Result<Option<Pipelines>> {
        let (bars, outside) = scan(command);
        if bars.is_empty() {
            return Ok(None);
        }
        // In these a bar may be no pipe, or a pipe may be in quotes.
        let is_intricate = ["((", "[[", "<<", "|&", "\"$(", "`"].iter().any(|sign| outside.contains(sign))
            || outside.split(|c: char| !c.is_alphanumeric()).any(|word| word == "esac" || word == "eval")
            || outside
                .split("${")
                .skip(1)
                .any(|rest| rest.split('}').next().is_some_and(|it| it.contains('|')));
        let mut script = command.to_owned();
        if !is_intricate {
            for &at in bars.iter().rev() {
                script.insert_str(at, "| command -p cat ");
            }
        }
        let statuses = NamedTempFile::new_in(".").context("cannot create a file in the task's directory")?;
        Ok(Some(Pipelines { script, has_relays: !is_intricate, is_for_bash, statuses }))
    }

    /// In the place of `/bin/sh` it acts as Debian's: it expands no braces, and its `echo` knows `\t`.
    pub fn shell(&self) -> Command {
        let mut bash = Command::new("bash");
        if !self.is_for_bash {
            bash.args(["+B", "-O", "xpg_echo"]);
        }
        bash.arg("-c").arg(format!("{PRELUDE}{}", self.script));
        bash.arg("sh").arg(self.statuses.path());
        bash
    }

    /// The number and status of the first stage that failed for another cause than a closed pipe.
    pub fn failure(&self) -> Result<Option<(usize, u8)>> {
        let notes =
            std::fs::read_to_string(self.statuses.path()).context("cannot read the pipelines' statuses")?;
        for line in notes.lines() {
            let statuses: Vec<u8> = line.split(' ').filter_map(|status| status.parse().ok()).collect();
            // The shell has acted on the last stage's status.
            let Some((_, earlier)) = statuses.split_last() else { continue };
            for (stage, number) in earlier.chunks(1 + usize::from(self.has_relays)).zip(1..) {
                if stage[0] != 0 && !stage.contains(&CLOSED_PIPE) {
                    return Ok(Some((number, stage[0])));
                }
            }
        }
        Ok(None)
    }
}
