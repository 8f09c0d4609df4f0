//! A disk that is slow or hangs, as one process sees it.

use super::{Machine, Site};
use std::path::Path;

impl Site {
    /// Holds up each such system call of the machine, on one file or on all. Returns the id of the process that does so.
    pub fn delay_calls(&self, machine: &Machine, call: &str, file: Option<&Path>, delay: &str) -> u32 {
        let only = file.map_or(String::new(), |file| format!("-P {}", file.display()));
        let tracer = self.sh(&format!(
            "strace -f -p {} {only} -o /dev/null -e trace={call} -e inject={call}:delay_enter={delay} &> strace.log &
            until grep -q attached strace.log; do jobs %1 > /dev/null; sleep 0.1; done
            echo $!",
            machine.pid().0
        ));
        tracer.trim().parse().unwrap()
    }
}
