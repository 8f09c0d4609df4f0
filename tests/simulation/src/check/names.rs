//! Whether the calls on one directory are linearizable: whether some order of them, in which each takes
//! effect between its start and its end, gives every outcome that was seen.

use crate::history::{Call, Directory, Operation, Outcome};
use cairn_wire::node::RenameMode;
use std::collections::HashSet;

/// What a directory does.
fn apply(mut directory: Directory, call: Call) -> (Directory, Outcome) {
    let outcome = match call {
        Call::Create { name, .. } if directory[name].is_some() => Outcome::Exists,
        Call::Create { name, tag } => {
            directory[name] = Some(tag);
            Outcome::Done
        }
        Call::Remove { name } => directory[name].take().map_or(Outcome::NotFound, |_| Outcome::Done),
        Call::Rename { from, to, mode } => match (directory[from], directory[to], mode) {
            (None, ..) | (_, None, RenameMode::Exchange) => Outcome::NotFound,
            (_, Some(_), RenameMode::NoReplace) => Outcome::Exists,
            (source, target, _) => {
                directory[from] = target.filter(|_| mode == RenameMode::Exchange);
                directory[to] = source;
                Outcome::Done
            }
        },
        Call::Look { name } => directory[name].map_or(Outcome::NotFound, Outcome::Found),
        Call::List => Outcome::Listed(directory.map(|tag| tag.is_some())),
    };
    (directory, outcome)
}

/// `operations` are in the order that they began, on a directory that was empty.
pub fn check(operations: &[Operation]) -> Result<(), String> {
    let start = (Directory::default(), (0..operations.len()).collect::<Vec<_>>());
    let (mut seen, mut stack, mut furthest) = (HashSet::new(), vec![start], 0);
    while let Some((directory, left)) = stack.pop() {
        let ends = left.iter().filter_map(|&number| Some((operations[number].ended?.0, number)));
        let Some((deadline, due)) = ends.min() else { return Ok(()) };
        furthest = furthest.max(due);
        let ready = left.iter().copied().take_while(|&number| operations[number].begun < deadline);
        // Calls of unknown outcome go on the stack first, so they are tried only when they are needed.
        let mut ready: Vec<usize> = ready.collect();
        ready.sort_by_key(|&number| operations[number].ended.is_some());
        for number in ready {
            let Operation { call, ended, .. } = operations[number];
            let (after, outcome) = apply(directory, call);
            if ended.map_or(after != directory, |(_, seen)| seen == outcome) {
                let next = (after, left.iter().copied().filter(|&other| other != number).collect());
                if seen.insert(next.clone()) {
                    stack.push(next);
                }
            }
        }
    }
    let near = &operations[furthest.saturating_sub(12)..operations.len().min(furthest + 3)];
    let near: String = near.iter().map(|operation| format!("\n  {operation:?}")).collect();
    Err(format!("the namespace is not linearizable, at about {:?}:{near}", operations[furthest].call))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Moment;

    const CREATE: Call = Call::Create { name: 0, tag: 7 };
    const LOOK: Call = Call::Look { name: 0 };

    fn at(count: u64) -> Moment {
        Moment { time: Default::default(), count }
    }

    fn done(begun: u64, ended: u64, call: Call, outcome: Outcome) -> Operation {
        Operation { call, begun: at(begun), ended: Some((at(ended), outcome)) }
    }

    #[test]
    fn a_look_may_miss_a_create_only_while_it_is_in_progress() {
        let create = done(1, 4, CREATE, Outcome::Done);
        assert!(check(&[create, done(2, 3, LOOK, Outcome::NotFound)]).is_ok());
        assert!(check(&[create, done(5, 6, LOOK, Outcome::NotFound)]).is_err());
    }

    #[test]
    fn a_call_of_unknown_outcome_takes_effect_at_most_once() {
        let create = Operation { call: CREATE, begun: at(1), ended: None };
        let mut history =
            vec![create, done(2, 3, LOOK, Outcome::NotFound), done(4, 5, LOOK, Outcome::Found(7))];
        history.push(done(6, 7, Call::Remove { name: 0 }, Outcome::Done));
        assert!(check(&history).is_ok());
        history.push(done(8, 9, LOOK, Outcome::Found(7)));
        assert!(check(&history).is_err());
    }

    #[test]
    fn a_retry_that_meets_its_own_first_try_is_caught() {
        assert!(check(&[done(1, 2, CREATE, Outcome::Exists)]).is_err());
    }
}
