//! `topic subscribe`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use cairn_edge::report::json_bytes;
use cairn_edge::signals::{StopFlag, code_of};
use regex::bytes::Regex;
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::json;

use super::outlet::Outlet;
use super::{limits, log};
use crate::{Error, Event, Member, Message, Start, Subscriber, Topic, View, state};

/// After a crash a group gets again what it was given in about this long.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const LOOK_FOR_STOP: Duration = Duration::from_millis(200);
const LAST_MOMENT: Duration = Duration::from_secs(1);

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
    /// Run this for each message, which it gets as its input; the message counts once it has succeeded
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn start(text: &str) -> Result<Start, String> {
    let ago = || SystemTime::now().checked_sub(limits::age(text).ok()?).map(Start::Time);
    match &*text.to_lowercase() {
        "start" | "beginning" | "oldest" | "earliest" => Some(Start::Oldest),
        "end" | "now" | "latest" => Some(Start::End),
        _ => text.parse().ok().map(Start::Number).or_else(ago),
    }
    .ok_or("expected start, end, a message's number, or an age such as 15m".to_owned())
}

pub(super) fn run(args: Args, json: bool) -> Result<u8> {
    let stop = super::stop_flag()?;
    let topic = if args.no_follow { Topic::open_existing(&args.dir) } else { Topic::open(&args.dir) }?;
    let Some(subscriber) = subscribe(&topic, &args, &stop)? else { return Ok(0) };
    let outlet = Outlet::new(args.group.is_some() && args.command.is_empty())?;
    let member = args.member.as_deref().map(|name| topic.join(name)).transpose()?;
    let mut delivery =
        Delivery { args: &args, json, subscriber, outlet, committed: Instant::now(), stop, stopped: None };
    let outcome = delivery.run(member.as_ref());
    let committed = delivery.commit();
    let left = member.map_or(Ok(()), Member::leave);
    let status = outcome?;
    committed?;
    left?;
    Ok(status)
}

fn subscribe(topic: &Topic, args: &Args, stop: &StopFlag) -> Result<Option<Subscriber>> {
    let Some(group) = &args.group else { return Ok(Some(topic.subscribe(args.from)?)) };
    let mut told = false;
    while !stop.is_set() {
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

struct Delivery<'a> {
    args: &'a Args,
    json: bool,
    subscriber: Subscriber,
    outlet: Outlet,
    committed: Instant,
    stop: StopFlag,
    /// When the flag was first seen.
    stopped: Option<Instant>,
}

impl Delivery<'_> {
    /// Gives the status to exit with.
    fn run(&mut self, member: Option<&Member>) -> Result<u8> {
        let (mut left, mut status) = (self.args.count.unwrap_or(u64::MAX), 0);
        while left > 0 && !self.stop.is_set() {
            let mut event = self.subscriber.read()?;
            if event.is_none() {
                if self.args.no_follow {
                    break;
                }
                self.flush()?;
                event = self.subscriber.wait(LOOK_FOR_STOP)?;
            }
            match &event {
                Some(Event::Message(message)) if !self.is_wanted(message) => {}
                Some(event @ Event::Message(message)) => {
                    status = self.hand_over(event, message.number)?;
                    left -= 1;
                }
                Some(event) => {
                    print(
                        &mut self.outlet.buffer,
                        event,
                        self.subscriber.view(),
                        self.args.views,
                        self.json,
                    )?;
                    self.flush()?;
                    let is_evicted = member.is_some_and(|member| member.is_evicted(self.subscriber.view()));
                    ensure!(!is_evicted, "the others took this member for dead; subscribe again to rejoin");
                }
                None => {}
            }
            if status != 0 {
                break;
            }
            if self.args.group.is_some() {
                self.outlet.mark(self.subscriber.position());
            }
            if self.outlet.is_full() || self.is_commit_due() {
                self.flush()?;
                self.commit_if_due()?;
            }
        }
        self.await_reader()?;
        Ok(status)
    }

    fn is_wanted(&self, message: &Message) -> bool {
        self.args.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&message.data))
    }

    /// Prints a message, or gives the status of the command that was run for it.
    fn hand_over(&mut self, message: &Event, number: u64) -> Result<u8> {
        let [program, arguments @ ..] = &self.args.command[..] else {
            print(&mut self.outlet.buffer, message, self.subscriber.view(), false, self.json)?;
            return Ok(0);
        };
        // Unlike a pipe, a file gives the command the whole message even if this process is killed.
        let mut input = File::from(memfd_create("message", MemfdFlags::CLOEXEC)?);
        print(&mut input, message, self.subscriber.view(), false, self.json)?;
        input.rewind()?;
        let ran = Command::new(program)
            .args(arguments)
            .env("TOPIC_NUMBER", number.to_string())
            .stdin(input)
            .status();
        let status = ran.with_context(|| format!("cannot run {}", program.display()))?;
        if !status.success() {
            log(&format!("the command failed on message {number} ({status}), so that is not counted"));
        }
        Ok(code_of(status))
    }

    fn flush(&mut self) -> Result<()> {
        while !self.outlet.buffer.is_empty() && !self.is_out_of_time() {
            self.outlet.write_some()?;
            self.commit_if_due()?;
        }
        Ok(())
    }

    fn is_commit_due(&self) -> bool {
        self.args.group.is_some() && self.committed.elapsed() >= COMMIT_INTERVAL
    }

    fn commit_if_due(&mut self) -> Result<()> {
        if self.is_commit_due() { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<()> {
        if let Some(position) = self.outlet.taken()? {
            self.subscriber.commit_up_to(position)?;
        }
        self.committed = Instant::now();
        Ok(())
    }

    /// A reader gets a moment to take the rest once this process is asked to stop.
    fn is_out_of_time(&mut self) -> bool {
        self.stop.is_set() && self.stopped.get_or_insert_with(Instant::now).elapsed() >= LAST_MOMENT
    }

    fn await_reader(&mut self) -> Result<()> {
        self.flush()?;
        while !self.outlet.is_all_taken()? && !self.is_out_of_time() {
            self.outlet.await_reader()?;
            self.commit_if_due()?;
        }
        Ok(())
    }
}

fn print(out: &mut impl Write, event: &Event, view: &View, views: bool, json: bool) -> io::Result<()> {
    let members = || view.members().collect::<Vec<_>>();
    match event {
        Event::Message(message) if json => {
            let data = json_bytes(&message.data);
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
