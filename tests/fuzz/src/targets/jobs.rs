//! What describes a job of `mr`: its log, and the options of Hadoop Streaming.

use super::{join, split};
use crate::target::{ALLOWANCE, Target};
use cairn_mr::parsers::{
    Aggregate, Chooser, Config, KeyFields, Plan, Selection, State, abandoned, split_command,
};

const PLAN: &str = r#"cairn-mr 3
{"settings":{"id":"1","name":"n","program":{"Rust":{"executable":"job","settings":{}}},"maps":0,"reducers":2,"memory":1,
"max_attempts":2,"timeout":0,"backups":true,"output":"/out","overwrite":false,"compress":null,"lazy":false,"files":[]},
"splits":[],"side":[],"submitted":5,"shared":true}"#;

fn job_log() -> Vec<u8> {
    let attempt = |phase, index, number| {
        format!(r#"{{"task":{{"phase":"{phase}","index":{index}}},"number":{number}}}"#)
    };
    let progress = r#"{"bytes":7,"millis":5000,"status":""}"#;
    let claim = |attempt: &str| format!(r#"{{"Claim":{{"attempt":{attempt},"worker":"w","at":6}}}}"#);
    let end = |attempt: &str, end: &str| {
        format!(r#"{{"End":{{"attempt":{attempt},"end":{end},"progress":{progress},"stderr":"e","at":7}}}}"#)
    };
    let done = r#"{"Done":{"counters":{"g":{"rows":1}},"length":1,"quotes":[false,true]}}"#;
    let [first, second, retry] =
        [(0, 0), (1, 0), (1, 1)].map(|(index, number)| attempt("reduce", index, number));
    let records = [
        PLAN.to_owned(),
        claim(&first),
        claim(&second),
        format!(r#"{{"Beat":{{"worker":"w","standing":true,"running":[[{first},{progress}]]}}}}"#),
        end(&first, done),
        end(&second, &format!(r#"{{"Lost":[[{first}],"why"]}}"#)),
        claim(&retry),
        end(&retry, r#"{"Failed":"why"}"#),
        r#"{"Kill":{"at":8}}"#.to_owned(),
    ];
    join(records.map(String::into_bytes))
}

pub const LOG: Target = Target {
    name: "mr-job-log",
    examples: || vec![job_log()],
    mend: |_| {},
    run: |input| {
        let records = split(input);
        let Ok(plan) = Plan::decode(records[0]) else { return false };
        let mut state = State::of(&plan);
        for record in &records[1..] {
            let Ok(event) = serde_json::from_slice(record) else { return false };
            state.apply(event);
            state.clock += 1000;
            assert!(state.phases.iter().all(|phase| phase.done <= phase.tasks), "a task counts twice");
            assert!(abandoned(&state).all(|attempt| state.running.contains(&attempt)));
            let next = Chooser { state: &state, worker: "w", backups: true }.next(|_| false);
            assert!(next.is_none_or(|next| state.attempt(next).is_none()), "an attempt would be made twice");
        }
        state.counters();
        true
    },
    allowance: ALLOWANCE,
};

/// An option, a separator and some lines. The option is tried as each kind that has a syntax of its own.
pub const STREAMING: Target = Target {
    name: "mr-streaming",
    examples: || {
        let examples: [&[&str]; 4] = [
            &["-k2.1,2.3nr -k 1", ":", "z:10.50", "a:-9"],
            &["4,0-1:2-", ", ", "a, b, c"],
            &["awk -F; '{print $1}' | \"a b\"", "\t", "ValueHistogram:h\ta\t2", "ValueHistogram:h\tb"],
            &[
                "-n",
                "\t",
                "LongValueSum:a\t1",
                "LongValueSum:a\t2",
                "DoubleValueSum:b\t1e9",
                "UniqValueCount:c\tx",
            ],
        ];
        examples.map(|parts| join(parts.iter().map(|part| part.as_bytes().to_vec()))).into()
    },
    mend: |_| {},
    run: |input| {
        let [option, separator, lines @ ..] = &split(input)[..] else { return false };
        let option = String::from_utf8_lossy(option);
        assert!(split_command(&option).words.concat().len() <= option.len());
        if let Ok(fields) = KeyFields::parse(&option, separator) {
            for line in lines {
                let mut order = Vec::new();
                fields.put_order(line, &mut order);
                assert!(!order.is_empty(), "a key has no place in the order");
            }
        }
        let mut config = Config::default();
        config.set("map.output.key.value.fields.spec", &option);
        config.set("mapred.data.field.separator", String::from_utf8_lossy(separator));
        if let (Ok(selection), Some(line)) = (Selection::new(&config, "map"), lines.first()) {
            selection.emit(line, &mut |_, _| Ok(())).expect("any line has fields to choose");
        }
        for is_combiner in [false, true] {
            let mut aggregate = Aggregate::new(is_combiner);
            let pairs = lines.iter().filter_map(|line| str::from_utf8(line).ok()?.split_once('\t'));
            for (key, value) in pairs {
                drop(aggregate.add(key.as_bytes(), value.as_bytes(), &mut |_, _| Ok(())));
            }
            aggregate.close(&mut |_, _| Ok(())).expect("a total can be written");
        }
        true
    },
    // Each range in a list may choose 65,536 fields.
    allowance: 64 << 20,
};
