//! `topic subscribe`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use regex::bytes::Regex;
use serde_json::{Value, json};

use super::{log, units};
use crate::{Error, Event, Member, Start, Subscriber, Topic, View, state};

/// After a crash a group gets again what it was given in about this long.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const LOOK_FOR_STOP: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The topic's directory
    dir: PathBuf,
    /// Resume where this group stopped; a second subscriber of the group waits to take over
    #[arg(long, short)]
    group: Option<String>,
    /// Where to begin, unless the group has begun: `start`, `end`, a message's number, or an age such as 15m
    #[arg(long, value_name = "WHERE", default_value = "start", value_parser = start)]
    from: Start,
    /// Print only the messages that match
    #[arg(long = "match", value_name = "REGEX")]
    pattern: Option<Regex>,
    /// Be in the view under this name while subscribed
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// Print joins and leaves among the messages, as --json always does
    #[arg(long)]
    views: bool,
    /// Exit after printing this many messages
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Exit at the end of what is published
    #[arg(long)]
    no_follow: bool,
}

fn start(text: &str) -> Result<Start, String> {
    let ago = || SystemTime::now().checked_sub(units::age(text).ok()?).map(Start::Time);
    match &*text.to_lowercase() {
        "start" | "beginning" | "oldest" | "earliest" => Some(Start::Oldest),
        "end" | "now" | "latest" => Some(Start::End),
        _ => text.parse().ok().map(Start::Number).or_else(ago),
    }
    .ok_or("expected start, end, a message's number, or an age such as 15m".to_owned())
}

pub(super) fn run(args: Args, json: bool) -> Result<()> {
    let stop = super::stop_flag()?;
    let topic = if args.no_follow { Topic::open_existing(&args.dir) } else { Topic::open(&args.dir) }?;
    let Some(mut subscriber) = subscribe(&topic, &args, &stop)? else { return Ok(()) };
    let member = args.member.as_deref().map(|name| topic.join(name)).transpose()?;
    let outcome = deliver(&mut subscriber, member.as_ref(), &args, json, &stop);
    let left = member.map_or(Ok(()), Member::leave);
    outcome.and(left.map_err(Into::into))
}

fn subscribe(topic: &Topic, args: &Args, stop: &AtomicBool) -> Result<Option<Subscriber>> {
    let Some(group) = &args.group else { return Ok(Some(topic.subscribe(args.from)?)) };
    let mut told = false;
    while !stop.load(Relaxed) {
        match topic.subscribe_as_group(group, args.from) {
            Err(busy @ Error::GroupBusy(_)) if !told => log(&format!("{busy}; waiting to take over")),
            Err(Error::GroupBusy(_)) => {}
            subscriber => return Ok(Some(subscriber?)),
        }
        told = true;
        std::thread::sleep(LOOK_FOR_STOP);
    }
    Ok(None)
}

fn deliver(
    subscriber: &mut Subscriber,
    member: Option<&Member>,
    args: &Args,
    json: bool,
    stop: &AtomicBool,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let (mut left, mut committed) = (args.count.unwrap_or(u64::MAX), Instant::now());
    while left > 0 && !stop.load(Relaxed) {
        let mut event = subscriber.read()?;
        if event.is_none() {
            if args.no_follow {
                break;
            }
            out.flush()?;
            event = subscriber.wait(LOOK_FOR_STOP)?;
        }
        match event {
            Some(Event::Message(message))
                if args.pattern.as_ref().is_some_and(|it| !it.is_match(&message.data)) => {}
            Some(event) => {
                print(&mut out, &event, subscriber.view(), args.views, json)?;
                let is_message = matches!(event, Event::Message(_));
                left -= u64::from(is_message);
                let evicted =
                    !is_message && member.is_some_and(|member| member.is_evicted(subscriber.view()));
                ensure!(!evicted, "the others took this member for dead; subscribe again to rejoin");
            }
            None => {}
        }
        if args.group.is_some() && committed.elapsed() >= COMMIT_INTERVAL {
            out.flush()?;
            subscriber.commit()?;
            committed = Instant::now();
        }
    }
    out.flush()?;
    Ok(subscriber.commit()?)
}

fn print(out: &mut impl Write, event: &Event, view: &View, views: bool, json: bool) -> io::Result<()> {
    let members = || view.members().collect::<Vec<_>>();
    match event {
        Event::Message(message) if json => {
            let data = str::from_utf8(&message.data).map_or_else(|_| message.data[..].into(), Value::from);
            let (number, view, time) = (message.number, message.view, state::milliseconds(message.time));
            writeln!(
                out,
                r#"{{"event":"message","number":{number},"view":{view},"time_ms":{time},"data":{data}}}"#
            )
        }
        Event::Message(message) => {
            out.write_all(&message.data)?;
            out.write_all(b"\n")
        }
        Event::Joined(name) | Event::Left(name) => {
            let (what, view) =
                (if matches!(event, Event::Joined(_)) { "joined" } else { "left" }, view.number());
            match (json, views) {
                (true, _) => writeln!(
                    out,
                    "{}",
                    json!({ "event": what, "member": name, "view": view, "members": members() })
                ),
                (_, true) => writeln!(out, "# view {view}: {name} {what} [{}]", members().join(" ")),
                _ => Ok(()),
            }
        }
        Event::Missed(numbers) => {
            let (first, count) = (numbers.start, numbers.end - numbers.start);
            if json {
                let missed = json!({ "event": "missed", "first": first, "count": count, "view": view.number(), "members": members() });
                return writeln!(out, "{missed}");
            }
            out.flush()?;
            log(&match count {
                0 => "missed joins or leaves, which expired".to_owned(),
                _ => {
                    format!("missed {count} messages, numbers {first} to {}, which expired", numbers.end - 1)
                }
            });
            Ok(())
        }
    }
}
