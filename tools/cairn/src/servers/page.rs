//! The status page. It has no script, and every text from the cluster passes through `element`.

use crate::{
    admin::tables,
    output::{Table, printable},
};
use cairn_wire::status::Status;

const REFRESH_SECONDS: u32 = 5;

pub fn render(address: &str, status: &anyhow::Result<Status>, plot: &str) -> String {
    let body = match status {
        Ok(status) => report(status, plot),
        Err(error) => verdict("bad", "The cluster does not answer.") + &element("p", &format!("{error:#}")),
    };
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="refresh" content="{REFRESH_SECONDS}">
<title>Cairn</title>
<style>{}</style>
<h1>Cairn {}</h1>
{body}
</html>
"#,
        include_str!("page.css"),
        element("small", &format!("seen from {address}")),
    )
}

fn report(status: &Status, plot: &str) -> String {
    let problems = &status.problems;
    let mut html = if !problems.is_empty() {
        verdict("bad", "Something needs a person.")
    } else if !status.unknown.is_empty() {
        verdict("busy", "The leader is new, and not all is known yet.")
    } else if !status.notes.is_empty() || status.chunks.under_replicated > 0 {
        verdict("busy", "Serving, with something to mend.")
    } else {
        verdict("good", "All is well.")
    };
    html +=
        &format!("<ul>{}</ul>", elements("li", problems.iter().chain(&status.unknown).chain(&status.notes)));
    html += &element("p", &format!("Space: {}.", tables::space(status)));
    html += &element("p", &format!("Trash: {}.", tables::trash(status)));
    html += &element("p", &format!("Backup: {}.", tables::backup(status)));
    html += &element("p", &format!("Chunks: {}.", tables::chunks(status)));
    html += &element("p", &format!("Names: {}.", tables::names(status)));
    html += &element("p", &format!("Level: {}.", tables::level(status)));
    html += &format!("<h2>Throughput</h2>{plot}\n");
    for (title, Table { headings, rows }) in tables::tables(status) {
        let rows: String = rows.iter().map(|row| format!("<tr>{}</tr>\n", elements("td", row))).collect();
        let headings = elements("th", headings);
        html += &format!("<section><h2>{title}</h2><table><tr>{headings}</tr>\n{rows}</table></section>\n");
    }
    html
}

fn verdict(class: &'static str, text: &'static str) -> String {
    format!(r#"<p id="verdict" class="{class}">{text}</p>"#)
}

fn element(tag: &'static str, text: &str) -> String {
    format!(
        "<{tag}>{}</{tag}>",
        printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    )
}

fn elements(tag: &'static str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts.into_iter().map(|text| element(tag, text.as_ref())).collect()
}
