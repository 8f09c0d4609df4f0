//! Lists each user's pages in order of time, by a secondary sort, with the user's name from a second input.
//!
//! ```text
//! visits MNT/clicks --users MNT/users -o MNT/visits [-D ignore=/health]
//! ```
//!
//! A click is `USER SECONDS PAGE`, and a user is `USER NAME`. A line of the output is `NAME<tab>PAGE*TIMES …`.

use std::process::ExitCode;

use cairn_mr::{Combiner, Comparator, Context, Job, Mapper, Partitioner, Reducer, Result, Values};

struct Clicks;
struct Users;
/// Keys are `USER SECONDS PAGE`, or `USER` alone for the name.
struct ByUser;

fn user(key: &[u8]) -> &[u8] {
    key.split(|&byte| byte == b' ').next().unwrap_or(key)
}

fn count(value: &[u8]) -> Result<u64> {
    Ok(str::from_utf8(value)?.parse()?)
}

impl Mapper for Clicks {
    fn map(&mut self, line: &[u8], context: &mut Context) -> Result {
        let [user, seconds, page] = str::from_utf8(line)?.split(' ').collect::<Vec<_>>()[..] else {
            return Err("expected USER SECONDS PAGE".into());
        };
        if context.setting("ignore") == Some(page) {
            context.count("visits", "ignored", 1);
        } else {
            context.emit(format!("{user} {} {page}", seconds.parse::<u64>()?), "1");
        }
        Ok(())
    }
}

impl Mapper for Users {
    fn map(&mut self, line: &[u8], context: &mut Context) -> Result {
        let (user, name) = str::from_utf8(line)?.split_once(' ').ok_or("expected USER NAME")?;
        context.emit(user, name);
        Ok(())
    }
}

impl Partitioner for ByUser {
    fn partition(&self, key: &[u8], reducers: usize) -> usize {
        user(key).iter().fold(0, |hash, &byte| (hash * 31 + usize::from(byte)) % reducers)
    }
}

impl Comparator for ByUser {
    /// The user, then the time as a number. The name has no time, and so comes first.
    fn sort_key(&self, key: &[u8], out: &mut Vec<u8>) {
        let mut parts = key.split(|&byte| byte == b' ');
        out.extend(parts.next().unwrap_or_default().iter().chain(&[0]));
        out.extend(
            parts.next().and_then(|seconds| count(seconds).ok()).into_iter().flat_map(u64::to_be_bytes),
        );
        out.extend(parts.flatten());
    }

    fn same_group(&self, first: &[u8], key: &[u8]) -> bool {
        user(first) == user(key)
    }
}

impl Combiner for ByUser {
    /// Counts a click that was logged several times.
    fn combine(&mut self, key: &[u8], values: &mut Values, context: &mut Context) -> Result {
        let mut times = 0;
        while let Some(value) = values.next_value() {
            if key == user(key) {
                context.emit(key, value);
            } else {
                times += count(value)?;
            }
        }
        if times > 0 {
            context.emit(key, times.to_string());
        }
        Ok(())
    }
}

impl Reducer for ByUser {
    fn reduce(&mut self, first: &[u8], values: &mut Values, context: &mut Context) -> Result {
        let mut name = user(first).to_vec();
        let mut pages: Vec<(String, u64)> = Vec::new();
        while let Some((key, value)) = values.next_record() {
            match (str::from_utf8(key)?.split(' ').nth(2), pages.last_mut()) {
                (None, _) => name = value.to_vec(),
                (Some(page), Some((last, times))) if page == last => *times += count(value)?,
                (Some(page), _) => pages.push((page.to_owned(), count(value)?)),
            }
        }
        let pages: Vec<String> = pages.iter().map(|(page, times)| format!("{page}*{times}")).collect();
        context.emit(name, pages.join(" "));
        Ok(())
    }
}

fn main() -> ExitCode {
    let job = Job::new("visits", Clicks).input("users", Users);
    job.combiner(ByUser).partitioner(ByUser).comparator(ByUser).reducer(ByUser).main()
}
