//! Writes every executable's man pages and shell completions, from its own `--help`, into a package's /usr/share.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
    (Shell::Zsh, "zsh/vendor-completions"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("usage: manuals DIRECTORY")?);
    let directory = |name| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let [cairn, chunkd, helper] = cairn_cli::commands();
    let page = directory("man/man8")?.join("mount.cairn.8");
    clap_mangen::Man::new(helper).section("8").render(&mut std::fs::File::create(page)?)?;
    let above = [
        cairn_lockd::command,
        cairn_mr::command,
        cairn_search::command,
        cairn_tabled::command,
        cairn_topic::command,
    ];
    for mut command in [cairn, chunkd].into_iter().chain(above.map(|command| command())) {
        clap_mangen::generate_to(command.clone(), directory("man/man1")?)?;
        let name = command.get_name().to_owned();
        for (shell, place) in COMPLETIONS {
            clap_complete::generate_to(shell, &mut command, &name, directory(place)?)?;
        }
    }
    Ok(())
}
