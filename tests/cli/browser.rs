//! Chromium, with a master's status page open.

use crate::harness::{Sandbox, wait_until};
use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/search/browser.py");
const FIND_FAULTS: &str = include_str!("page_faults.js");
const WIDTHS: [u32; 2] = [390, 1280];

pub struct Browser {
    driver: Child,
    answers: BufReader<ChildStdout>,
}

impl Browser {
    pub fn open(sandbox: &Sandbox, port: u16) -> Browser {
        let mut command = sandbox.command("python3");
        command.args(["-B", "-u", DRIVER]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut driver = command.stderr(File::create(sandbox.path("browser.log")).unwrap()).spawn().unwrap();
        let answers = BufReader::new(driver.stdout.take().unwrap());
        let mut browser = Browser { driver, answers };
        browser.step(&format!("open http://127.0.0.1:{port}/"));
        browser
    }

    pub fn step(&mut self, step: &str) {
        writeln!(self.driver.stdin.as_mut().unwrap(), "{step}").unwrap();
    }

    /// The value of an expression, as Python prints it.
    pub fn show(&mut self, expression: &str) -> String {
        self.step(&format!("show {}", expression.replace('\n', " ")));
        let mut answer = String::new();
        assert_ne!(self.answers.read_line(&mut answer).unwrap(), 0, "the browser has ended");
        answer.trim_end().into()
    }

    /// The visible text of all that a selector finds, on one line.
    pub fn text(&mut self, selector: &str) -> String {
        let texts = format!("[...document.querySelectorAll({selector:?})].map(found => found.innerText)");
        self.show(&format!(r"{texts}.join(' ').replace(/\s+/g, ' ')"))
    }

    /// The page is never loaded again, so this also shows that it keeps itself up to date.
    #[track_caller]
    pub fn await_text(&mut self, selector: &str, wanted: &str) {
        wait_until(&format!("{selector} to show {wanted:?}"), || self.text(selector).contains(wanted));
    }

    /// On a phone and on a desktop, light and dark, all text is in view, large enough and has enough contrast.
    #[track_caller]
    pub fn assert_readable(&mut self) {
        for width in WIDTHS {
            for scheme in ["dark", "light"] {
                self.step(&format!("device {width} {scheme}"));
                assert_eq!(self.show(&format!("({FIND_FAULTS})({width})")), "[]", "at {width} px, {scheme}");
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // `wait` closes the driver's input first, which ends it.
        let _ = self.driver.wait();
    }
}
