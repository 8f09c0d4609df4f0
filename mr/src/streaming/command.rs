//! Runs a mapper's, combiner's or reducer's command.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::pipeline::Pipelines;
use super::shipped;
use crate::failure::fatal;
use crate::input::MAX_RECORD;
use crate::meter::Meter;
use crate::task::Task;

/// A pipe's own capacity.
const PIPE_BYTES: usize = 64 << 10;

pub struct Words {
    pub words: Vec<String>,
    /// It has pipes, redirections or the like.
    needs_shell: bool,
}

/// Splits a command as Hadoop does: at spaces outside quotes, with no escapes and no expansion.
///
/// Hadoop has no shell, so `awk "{print $1}"` and `cut -d;` must reach their programs as they are. But a
/// command that can only have been meant for a shell gets one.
pub fn split(command: &str) -> Words {
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let (mut quote, mut needs_shell) = (None, command.contains("\\\"") && !command.contains('\''));
    for c in command.chars() {
        match quote {
            Some(open) if c == open => quote = None,
            None if c == '\'' || c == '"' => (quote, word) = (Some(c), Some(word.unwrap_or_default())),
            None if c == ' ' || c == '\t' => words.extend(word.take()),
            _ => {
                let word = word.get_or_insert_default();
                let is_option_value =
                    word.len() == 2 && word.starts_with('-') && word.ends_with(['d', 't', 'F']);
                let assigns = c == '=' && words.is_empty();
                needs_shell |= quote.is_none() && !is_option_value && (assigns || "|&;<>$`\n".contains(c));
                word.push(c);
            }
        }
    }
    words.extend(word);
    Words { words, needs_shell: needs_shell || quote.is_some() }
}

pub struct Pipe<'a> {
    pub task: &'a Task,
    pub command: &'a str,
    pub environment: Vec<(String, OsString)>,
    pub checks_status: bool,
}

/// Hands `each` every line, without its ending. One that is over `limit` comes in parts, marked as not whole.
fn for_each_line(
    from: impl Read,
    limit: usize,
    mut each: impl FnMut(&[u8], bool) -> Result<()>,
) -> Result<()> {
    let (mut from, mut line) = (BufReader::with_capacity(PIPE_BYTES, from), Vec::new());
    while from.by_ref().take(limit as u64 + 2).read_until(b'\n', &mut line)? > 0 {
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        each(text.strip_suffix(b"\r").unwrap_or(text), text.len() < limit + 2)?;
        line.clear();
    }
    Ok(())
}

/// Acts on `reporter:` lines, and passes the rest to the worker.
fn report(stderr: impl Read, meter: &Meter) -> Result<()> {
    for_each_line(stderr, PIPE_BYTES, |line, _| {
        let text = String::from_utf8_lossy(line);
        let counter = text.strip_prefix("reporter:counter:").and_then(|rest| {
            let (group, rest) = rest.split_once(',')?;
            let (name, amount) = rest.rsplit_once(',')?;
            Some((group.trim(), name.trim(), amount.trim().parse().ok()?))
        });
        if let Some((group, name, amount)) = counter {
            meter.add(group, name, amount)?;
        } else if let Some(status) = text.strip_prefix("reporter:status:") {
            meter.set_status(status.trim());
        } else {
            let _ = io::stderr().write_all(&[line, b"\n"].concat());
        }
        Ok(())
    })
}

impl Pipe<'_> {
    /// `feed` writes the command's input in a thread, while `each` takes the lines of its output.
    pub fn run(
        &self,
        feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (task, command) = (self.task, self.command);
        let Words { mut words, needs_shell } = split(command);
        let pipelines = match &words[..] {
            _ if needs_shell => Pipelines::watch(command, false)?,
            [shell, option, script] if option == "-c" => match shell.rsplit('/').next() {
                Some(name @ ("sh" | "bash")) => Pipelines::watch(script, name == "bash")?,
                _ => None,
            },
            _ => None,
        };
        let mut shell = Command::new("/bin/sh");
        if let Some(pipelines) = &pipelines {
            shell = pipelines.shell();
        } else if needs_shell {
            shell.args(["-c", command]);
        } else {
            // A name alone would find the shell's own `test` or `echo` first.
            if let Some(program) = words.first_mut()
                && task.job.files.iter().any(|file| file.as_os_str() == program.as_str())
            {
                *program = shipped::program(task, program).to_string_lossy().into_owned();
            }
            // Even plain words are started by the shell, which knows what to do with a script that has no #! line.
            shell.args(["-c", "\"$@\"", "sh"]).args(words);
        }
        shell.envs(self.environment.iter().map(|(name, value)| (name, value)));
        let started = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started
            .with_context(|| format!("cannot start {} for `{command}`", shell.get_program().display()))?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            bail!("cannot connect to `{command}`");
        };
        let results = std::thread::scope(|scope| {
            let fed = scope.spawn(|| {
                let mut stdin = BufWriter::with_capacity(PIPE_BYTES, stdin);
                match feed(&mut stdin).and_then(|()| Ok(stdin.flush()?)) {
                    // A command may stop reading. Its exit status says whether it did well.
                    Err(error)
                        if error
                            .downcast_ref()
                            .is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) =>
                    {
                        Ok(())
                    }
                    result => result,
                }
            });
            let reported = scope.spawn(|| report(stderr, &task.meter));
            let read = for_each_line(stdout, MAX_RECORD, |line, whole| {
                ensure!(
                    whole,
                    fatal(format!("`{command}` wrote a line over the limit of {} MiB", MAX_RECORD >> 20))
                );
                task.meter.tick();
                each(line)
            });
            if read.is_err() {
                let _ = child.kill();
            }
            let join = |thread: std::thread::ScopedJoinHandle<Result<()>>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            [join(fed), read, join(reported)]
        });
        let status = child.wait()?;
        results.into_iter().collect::<Result<()>>()?;
        if !self.checks_status {
            return Ok(());
        }
        ensure!(status.success(), "`{command}` ended with {status}");
        if let Some(pipelines) = pipelines
            && let Some((stage, status)) = pipelines.failure()?
        {
            bail!("stage {stage} of a pipeline in `{command}` ended with exit status: {status}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_hadoop_could_not_run_goes_to_a_shell() {
        assert_eq!(split(r#"awk  "{print $1}" '' a'b c'"#).words, ["awk", "{print $1}", "", "ab c"]);
        for command in [
            r#"awk "{print $1}""#,
            "cut -d; -f1",
            "cut -d| -f1",
            r"grep \w*",
            "sh -c 'a | b'",
            "awk -v n=1 x",
        ] {
            assert!(!split(command).needs_shell, "{command}");
        }
        for command in ["cut -f1 | sort", "uniq -c|sort", "cat; exit 1", "LC_ALL=C sort", "echo $HOME"] {
            assert!(split(command).needs_shell, "{command}");
        }
    }
}
