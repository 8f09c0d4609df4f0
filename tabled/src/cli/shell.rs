//! `tabled shell`.

use std::io::{self, BufWriter, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result};
use cairn_tabled_client::Client;
use cairn_tabled_client::hql::{Pending, Session};
use rustyline::error::ReadlineError;

pub async fn run(client: Client, given: Vec<String>, json: bool) -> Result<()> {
    let mut session = Session::new(client, Box::new(BufWriter::new(io::stdout())), json);
    for statements in &given {
        session.run(statements, 1).await?;
    }
    if given.is_empty() {
        if io::stdin().is_terminal() { converse(&mut session).await? } else { follow(&mut session).await? }
    }
    session.finish()
}

/// Runs each statement of standard input as soon as it has come.
async fn follow(session: &mut Session) -> Result<()> {
    let (mut pending, mut first_line) = (Pending::default(), 1);
    for (line, number) in io::stdin().lines().zip(1..) {
        let line = line.with_context(|| format!("cannot read line {number}"))?;
        pending.add_line(&line);
        if pending.is_complete() {
            session.run(&pending.take(), first_line).await?;
            first_line = number + 1;
        }
        if session.has_quit {
            break;
        }
    }
    session.run(&pending.take(), first_line).await
}

fn history_file() -> Option<PathBuf> {
    let home = || Some(std::env::home_dir()?.join(".local/state"));
    let dir = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).or_else(home)?.join("cairn");
    std::fs::create_dir_all(&dir).ok().map(|()| dir.join("tabled-history"))
}

async fn converse(session: &mut Session) -> Result<()> {
    let (mut editor, history, mut pending) =
        (rustyline::DefaultEditor::new()?, history_file(), Pending::default());
    if let Some(file) = &history {
        let _ = editor.load_history(file);
    }
    while !session.has_quit {
        let prompt = match (pending.text.is_empty(), session.in_transaction()) {
            (true, false) => "tabled> ",
            (true, true) => "tabled*> ",
            (false, _) => "     -> ",
        };
        match editor.readline(prompt) {
            Ok(line) => pending.add_line(&line),
            Err(ReadlineError::Interrupted) => pending = Pending::default(),
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        }
        if pending.is_complete()
            || ["help", "quit", "exit"].iter().any(|word| pending.text.trim().eq_ignore_ascii_case(word))
        {
            let statements = pending.take();
            editor.add_history_entry(statements.trim())?;
            if let Some(file) = &history {
                let _ = editor.append_history(file);
            }
            let outcome = tokio::select! {
                outcome = session.run(&statements, 1) => outcome,
                _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted; a change that was under way may have taken effect")),
            };
            if let Err(error) = outcome {
                super::log(&format!("{error:#}"));
            }
        }
    }
    Ok(())
}
