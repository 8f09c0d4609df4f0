//! The status page. `html!` escapes every text, and `printable` spells out the control characters in users' names.
//!
//! The page is whole without its script, which only brings it up to date. That goes by the ids of the sections.

use crate::{
    admin::tables::{self, Listing, Tone},
    moment,
    output::{count, printable},
    units::show_size,
};
use cairn_wire::{
    latency::{BOUNDS_MICROS, Histogram, show_micros},
    master_api::Role,
    status::Status,
};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use std::time::SystemTime;

pub const SCRIPT: &str = include_str!("page.js");
/// For a browser that runs no script.
const RELOAD_SECONDS: u32 = 30;
/// These columns go in small print under a row's first cell, so that the others fit.
const DETAILS: [&str; 4] = ["Rack", "Pid", "Id", "Directory"];
/// These may be of any length, and wrap.
const TEXTS: [&str; 8] =
    ["Mount", "Host", "Grant", "File", "Snapshots of", "Last backup of", "Into", "Last failure"];

pub fn of_cluster(address: &str, status: &Status, plot: Markup) -> Markup {
    let (tone, verdict) = if !status.problems.is_empty() {
        (Tone::Bad, "Something needs a person.")
    } else if !status.unknown.is_empty() {
        (Tone::Warn, "The leader is new, and not all is known yet.")
    } else if !status.warnings.is_empty() {
        (Tone::Warn, "Serving, with a warning.")
    } else if !status.notes.is_empty() {
        (Tone::Warn, "Serving, with something to mend.")
    } else {
        (Tone::Good, "All is well.")
    };
    let sections = html! {
        (findings(status))
        section #summary { (space_tile(status)) (servers_tile(status)) (chunks_tile(status)) (mounts_tile(status)) }
        (section("Throughput", "Compressed bytes, counting every replica", plot))
        (listings(status))
        (latencies(status))
        (facts(status))
    };
    document(address, tone, verdict, sections)
}

pub fn without_leader(address: &str, status: &Status) -> Markup {
    document(address, Tone::Bad, "No leader answers.", html! { (findings(status)) (listings(status)) })
}

fn document(address: &str, tone: Tone, verdict: &str, sections: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            noscript { meta http-equiv="refresh" content=(RELOAD_SECONDS); }
            title { (verdict) " Cairn" }
            style { (PreEscaped(include_str!("page.css"))) }
            script src="page.js" defer {}
            p #stale role="alert" hidden {
                "This master has stopped answering, so the page is out of date. Try another master's page."
            }
            main {
                header #top {
                    h1 { "Cairn" }
                    p { "Seen from " (printable(address)) " at " time { (moment::show(SystemTime::now())) } }
                }
                p #verdict class=(class_of(tone)) role="status" { (verdict) }
                (sections)
            }
        }
    }
}

fn findings(status: &Status) -> Markup {
    let kinds = [
        (Tone::Bad, "Problem", &status.problems),
        (Tone::Warn, "Warning", &status.warnings),
        (Tone::Plain, "Unknown", &status.unknown),
        (Tone::Plain, "Note", &status.notes),
    ];
    if kinds.iter().all(|(_, _, sentences)| sentences.is_empty()) {
        return Markup::default();
    }
    html! {
        ul #findings {
            @for (tone, kind, sentences) in kinds {
                @for sentence in sentences {
                    li class=(class_of(tone)) { b.badge { (kind) } " " span { (printable(sentence)) } }
                }
            }
        }
    }
}

fn tile(tone: Tone, title: &str, figure: &str, rest: Markup) -> Markup {
    html! { div.tile.(class_of(tone)) { h2 { (title) } strong { (figure) } (rest) } }
}

fn unknown_tile(title: &str) -> Markup {
    tile(Tone::Plain, title, "?", html! { p { "Not known yet" } })
}

fn space_tile(status: &Status) -> Markup {
    let Some(df) = tables::df(status) else { return unknown_tile("Space") };
    let percent = df.used_percent;
    let tone = if percent == 100 {
        Tone::Bad
    } else if df.is_nearly_full() {
        Tone::Warn
    } else {
        Tone::Plain
    };
    let [size, used, free] = [df.size_bytes, df.used_bytes, df.free_bytes].map(show_size);
    let rest = html! {
        div.bar { i style=(format!("width:{percent}%")) {} }
        p { (used) " of " (size) }
        p { (free) " free" }
    };
    tile(tone, "Space", &format!("{percent}% used"), rest)
}

fn servers_tile(status: &Status) -> Markup {
    let masters = status.masters.iter().filter(|master| master.up).count();
    let serving = || status.chunkds.iter().filter(|chunkd| chunkd.role == Role::Serving);
    let chunkds = serving().filter(|chunkd| chunkd.up).count();
    let text = html! {
        p { "Masters: " (masters) " of " (status.masters.len()) " up" }
        p { "Chunkds: " (chunkds) " of " (serving().count()) " up" }
    };
    let down =
        status.masters.len() - masters + serving().filter(|chunkd| !chunkd.up && !chunkd.unknown).count();
    let slow = status.masters.iter().filter(|master| master.slow.is_some()).count()
        + serving().filter(|chunkd| chunkd.slow.is_some()).count();
    let (tone, figure) = if down > 0 {
        (Tone::Bad, format!("{down} down"))
    } else if slow > 0 {
        (Tone::Warn, format!("{slow} slow"))
    } else {
        (Tone::Plain, format!("{} up", masters + chunkds))
    };
    tile(tone, "Servers", &figure, text)
}

fn chunks_tile(status: &Status) -> Markup {
    let chunks = status.chunks;
    if !status.unknown.is_empty() {
        return unknown_tile("Chunks");
    }
    let (tone, figure) = if chunks.lost > 0 {
        (Tone::Bad, format!("{} lost", chunks.lost))
    } else if chunks.under_replicated > 0 {
        (Tone::Warn, format!("{} at risk", chunks.under_replicated))
    } else {
        (Tone::Plain, format!("{} sound", chunks.total))
    };
    let text = html! {
        p { (chunks.total) " in all, " (chunks.open) " open" }
        p { (chunks.under_replicated) " under-replicated, " (chunks.lost) " lost" }
    };
    tile(tone, "Chunks", &figure, text)
}

fn mounts_tile(status: &Status) -> Markup {
    let (mut read, mut written) = (0u64, 0u64);
    for activity in status.mounts.iter().filter_map(|mount| mount.activity) {
        read = read.saturating_add(activity.read_bytes_per_second);
        written = written.saturating_add(activity.written_bytes_per_second);
    }
    let text = html! {
        p { "Reading " (show_size(read)) "/s" }
        p { "Writing " (show_size(written)) "/s" }
    };
    let silent = status.mounts.iter().filter(|mount| mount.silent).count();
    let slow = status.mounts.iter().filter(|mount| mount.slow).count();
    let (tone, figure) = if silent > 0 {
        (Tone::Warn, format!("{silent} silent"))
    } else if slow > 0 {
        (Tone::Warn, format!("{slow} slow"))
    } else {
        (Tone::Plain, format!("{} up", status.mounts.len()))
    };
    tile(tone, "Mounts", &figure, text)
}

fn latencies(status: &Status) -> Markup {
    let figures = html! {
        div.histograms {
            @for (name, times) in tables::latencies(status) { (histogram(name, &times)) }
        }
    };
    section("Latency", "Since each server started", figures)
}

fn histogram(name: &str, histogram: &Histogram) -> Markup {
    let highest = histogram.counts.into_iter().max().unwrap_or(0).max(1);
    // The rare, long times are those of interest, so a bucket that has any must show.
    let height = |times: u64| if times == 0 { 0.0 } else { (100.0 * times as f64 / highest as f64).max(4.0) };
    let [first, .., last] = BOUNDS_MICROS;
    let middle = BOUNDS_MICROS[BOUNDS_MICROS.len() / 2];
    html! {
        figure {
            figcaption { b { (name) } p { (tables::times(histogram).as_deref().unwrap_or("none yet")) } }
            div.bars {
                @for (index, times) in histogram.counts.into_iter().enumerate() {
                    i style=(format!("height:{:.0}%", height(times)))
                        title={ (count(times, "time")) " " (tables::bucket(index)) } {}
                }
            }
            div.axis {
                @for bound in [first, middle, last] { span { (show_micros(bound)) } }
            }
        }
    }
}

fn facts(status: &Status) -> Markup {
    let mut facts = vec![
        ("Stored", tables::stored(status)),
        ("Margin", tables::margin(status)),
        ("Trash", tables::trash(status)),
        ("Backup", tables::backup(status)),
        ("Names", tables::names(status)),
        ("Level", tables::level(status)),
    ];
    facts.extend(tables::coding(status).map(|coding| ("Coding", coding)));
    let list = html! {
        dl {
            @for (name, text) in facts { dt { (name) } dd { (printable(text)) } }
        }
    };
    section("Details", "", list)
}

fn listings(status: &Status) -> Markup {
    html! { @for each in &tables::listings(status) { (listing(each)) } }
}

/// The rows that are in trouble come first.
fn listing(Listing { title, table, tones }: &Listing) -> Markup {
    let headings = table.headings.iter().filter(|heading| !DETAILS.contains(heading));
    let mut rows: Vec<_> = tones.iter().zip(&table.rows).collect();
    rows.sort_by_key(|(tone, _)| **tone);
    let content = html! {
        table {
            thead { tr { @for heading in headings { th { (heading) } } } }
            tbody {
                @for (tone, cells) in rows { tr class=(class_of(*tone)) { (row(table.headings, cells)) } }
            }
        }
    };
    section(title, "", content)
}

fn row(headings: &[&str], cells: &[String]) -> Markup {
    let all = headings.iter().copied().zip(cells.iter().map(printable));
    let (mut details, columns): (Vec<_>, Vec<_>) = all.partition(|(heading, _)| DETAILS.contains(heading));
    details.retain(|(_, cell)| cell != "-");
    html! {
        @for (index, (heading, cell)) in columns.into_iter().enumerate() {
            td class=(class_of_cell(index, heading, &cell)) data-label=(heading) {
                @if index == 0 {
                    b { (cell) }
                    small { @for (name, detail) in &details { span { (name) " " (detail) } } }
                } @else if heading == "State" {
                    b.badge { (cell) }
                } @else {
                    (cell)
                }
            }
        }
    }
}

fn section(title: &str, remark: &str, content: Markup) -> Markup {
    let id = title.to_lowercase().replace(' ', "-");
    html! { section.card id=(id) { h2 { (title) " " small { (remark) } } (content) } }
}

fn class_of_cell(column: usize, heading: &str, cell: &str) -> &'static str {
    if cell == "-" && column > 0 {
        "blank"
    } else if TEXTS.contains(&heading) {
        "text"
    } else {
        "figure"
    }
}

fn class_of(tone: Tone) -> &'static str {
    match tone {
        Tone::Bad => "bad",
        Tone::Warn => "warn",
        Tone::Good => "good",
        Tone::Plain => "plain",
    }
}
