//! Which of a tree's items a restore takes.

use cairn_wire::{node::Kind, time::Time, trash::Item};
use std::{collections::HashSet, time::Duration};

/// What one program deleted counts as one deletion, unless it paused for longer than this or lost a path again.
const PAUSE: Duration = Duration::from_secs(60);

/// The directories that a path lies in, from the top.
pub fn directories_of(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(slash, _)| &path[..slash])
}

fn is_as_old_as(item: &Item, time: Time) -> bool {
    item.made.is_none_or(|made| made <= time)
}

/// What was there at `time`, and has been lost since. `items` are in the order of their paths, and so is the choice.
pub fn as_of(items: &[Item], time: Time) -> Vec<&Item> {
    first_of_each_path(items.iter().filter(|item| item.time >= time && is_as_old_as(item, time)))
}

pub fn latest(items: &[Item]) -> Vec<&Item> {
    let numbers = latest_deletion(items);
    first_of_each_path(items.iter().filter(|item| numbers.contains(&item.id.number)))
}

fn first_of_each_path<'a>(items: impl Iterator<Item = &'a Item>) -> Vec<&'a Item> {
    let mut chosen: Vec<&Item> = items.collect();
    chosen.dedup_by(|later, earlier| later.path == earlier.path);
    chosen
}

/// The numbers of its items. Directories alone are of no use, so after `rm dir/*; rmdir dir` it is both commands.
fn latest_deletion(items: &[Item]) -> HashSet<u64> {
    let mut left: Vec<&Item> = items.iter().collect();
    left.sort_by_key(|item| std::cmp::Reverse(item.id.number));
    let (mut numbers, mut paths, mut directories) = (HashSet::new(), HashSet::new(), HashSet::new());
    for (index, last) in left.iter().enumerate() {
        let follows_on =
            numbers.is_empty() || directories_of(&last.path).any(|above| directories.contains(above));
        if numbers.contains(&last.id.number) || !follows_on {
            continue;
        }
        let (mut time, mut has_content) = (last.time, false);
        for item in &left[index..] {
            if time.since(item.time) > PAUSE {
                break;
            }
            if item.deleter == last.deleter && !numbers.contains(&item.id.number) {
                if !paths.insert(&item.path[..]) {
                    break;
                }
                time = item.time;
                numbers.insert(item.id.number);
                if item.kind == Kind::Directory {
                    directories.insert(&item.path[..]);
                } else {
                    has_content = true;
                }
            }
        }
        if has_content {
            break;
        }
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_wire::trash::{ItemId, Loss};

    /// Each deletion is a path, which ends in a slash for a directory, its second and its program.
    fn chosen(deletions: &[(&'static str, i64, u64)], since: Option<i64>) -> Vec<(String, i64)> {
        let time = |seconds| Time { seconds, nanos: 0 };
        let item = |(number, &(path, second, deleter)): (u64, &(&'static str, i64, u64))| Item {
            id: ItemId { keep_seconds: 1, number },
            path: path.trim_end_matches('/').into(),
            time: time(second),
            made: None,
            loss: Loss::Deleted,
            deleter,
            kind: if path.ends_with('/') { Kind::Directory } else { Kind::File },
            mode: 0,
            uid: 0,
            gid: 0,
            size: 0,
        };
        let mut items: Vec<Item> = (1..).zip(deletions).map(item).collect();
        items.sort_by_key(|item| (item.path.clone(), item.id.number));
        let show = |item: &Item| (String::from_utf8_lossy(&item.path).into_owned(), item.time.seconds);
        let chosen = since.map_or_else(|| latest(&items), |since| as_of(&items, time(since)));
        chosen.into_iter().map(show).collect()
    }

    fn paths(chosen: Vec<(String, i64)>) -> Vec<String> {
        chosen.into_iter().map(|(path, _)| path).collect()
    }

    #[test]
    fn the_latest_deletion_is_what_one_program_did_without_a_long_pause() {
        let deletions =
            [("d/older", 0, 2), ("d/old", 99, 1), ("d/a", 100, 2), ("d/other", 120, 3), ("d/", 150, 2)];
        assert_eq!(paths(chosen(&deletions, None)), ["d", "d/a"]);
    }

    #[test]
    fn a_program_that_loses_a_path_again_has_begun_another_deletion() {
        let deletions = [("d/a", 1, 1), ("d/b", 1, 1), ("d/", 1, 1), ("d/b", 2, 1), ("d/", 2, 1)];
        assert_eq!(chosen(&deletions, None), [("d".into(), 2), ("d/b".into(), 2)]);
    }

    #[test]
    fn a_directory_comes_with_the_deletion_that_emptied_it() {
        let deletions = [("d/old", 0, 1), ("d/a", 1, 2), ("d/b", 1, 2), ("e", 2, 3), ("d/", 3, 4)];
        assert_eq!(paths(chosen(&deletions, None)), ["d", "d/a", "d/b"]);
    }

    #[test]
    fn a_path_gets_the_version_that_it_had_at_the_time() {
        let deletions = [("f", 10, 1), ("f", 20, 2), ("f", 30, 3)];
        assert_eq!(chosen(&deletions, Some(15)), [("f".into(), 20)]);
        assert_eq!(chosen(&deletions, None), [("f".into(), 30)]);
        assert_eq!(chosen(&deletions, Some(31)), []);
    }
}
