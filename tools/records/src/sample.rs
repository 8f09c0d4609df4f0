//! A file's first records under one guess at its delimiter, and what they say of its shape.

use std::collections::HashSet;

use crate::{Decoder, Delimited, Error, Fields, Reader};

const ROWS: usize = 100;

pub struct Line {
    pub text: Vec<u8>,
    /// The offset of the next record.
    pub end: u64,
    /// Without the spaces around them.
    pub fields: Vec<String>,
    /// An empty row comes before it.
    after_gap: bool,
}

fn is_number(field: &str) -> bool {
    field.replace(',', "").parse::<f64>().is_ok_and(f64::is_finite)
}

impl Line {
    /// How many fields there are, up to the last that has something in it.
    pub fn used(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }

    fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.is_empty()).count()
    }

    /// Its first field that is a number, which few headers have.
    pub fn number(&self) -> Option<&String> {
        self.fields.iter().find(|field| is_number(field))
    }

    /// Or nothing.
    fn has_number_in(&self, column: usize) -> bool {
        self.fields.get(column).is_none_or(|field| field.is_empty() || is_number(field))
    }

    /// Whether it is a line of dashes, as databases and Markdown put under a header.
    pub fn is_rule(&self, by: u8) -> bool {
        self.text.windows(2).any(|pair| pair == b"--")
            && self.text.iter().all(|byte| *byte == by || b"-+: \r".contains(byte))
    }

    fn is_comment(&self) -> bool {
        self.text.starts_with(b"#") || self.text.starts_with(b"//") || self.text.starts_with(b"sep=")
    }
}

pub struct Sample {
    pub delimited: Delimited,
    /// Those that are not empty.
    pub lines: Vec<Line>,
    /// How many lines at the start look like comments.
    comments: usize,
    /// The usual number of fields.
    pub width: usize,
    /// Why the sample ends early, or lacks a line.
    pub unclosed: Option<Error>,
}

impl Sample {
    pub fn take(head: &[u8], delimited: Delimited, decoder: Decoder) -> Sample {
        let mut sample = Sample { delimited, lines: Vec::new(), comments: 0, width: 0, unclosed: None };
        if let Err(error) = sample.read(head, decoder) {
            sample.unclosed = Some(error);
        }
        sample.comments = sample.lines.iter().position(|line| !line.is_comment()).unwrap_or(0);
        // Titles come first, and a short file can have more of them than rows. So the later half counts most.
        let rows = sample.rows();
        let share = |lines: &[Line], width| lines.iter().filter(|line| line.fields.len() == width).count();
        let widths = rows.iter().map(|line| line.fields.len());
        let usual =
            widths.max_by_key(|&width| (share(&rows[rows.len() / 2..], width) + share(rows, width), width));
        sample.width = usual.unwrap_or(0);
        sample
    }

    fn read(&mut self, head: &[u8], decoder: Decoder) -> crate::Result<()> {
        let whole = 0..head.len() as u64;
        let mut reader =
            Reader::new(head, whole, self.delimited.quoted(), decoder, head.len()).begin(false)?;
        let (mut fields, mut after_gap) = (Fields::default(), false);
        while self.lines.len() < ROWS {
            let offset = reader.offset();
            let Some(text) = reader.record()?.map(<[u8]>::to_vec) else { break };
            if !self.delimited.holds_data(&text, None) {
                after_gap = true;
                continue;
            }
            if let Err(error) = fields.split_delimited(&text, self.delimited, None) {
                self.unclosed = Some(Error::Record { offset, why: error.to_string() });
                continue;
            }
            let fields =
                (0..fields.len()).map(|at| String::from_utf8_lossy(fields.value(at)).trim().to_owned());
            self.lines.push(Line { text, end: reader.offset(), fields: fields.collect(), after_gap });
            after_gap = false;
        }
        Ok(())
    }

    /// The lines below the comments.
    pub fn rows(&self) -> &[Line] {
        &self.lines[self.comments..]
    }

    /// The table's number of columns, which a delimiter at the end of each row does not add to.
    fn columns(&self) -> usize {
        self.rows().iter().filter(|line| line.fields.len() == self.width).map(Line::used).max().unwrap_or(0)
    }

    /// How many rows have an unusual number of fields.
    pub fn odd_lines(&self) -> usize {
        let columns = self.columns();
        self.rows().iter().filter(|line| line.fields.len() != self.width && line.used() != columns).count()
    }

    /// A line above `header` that may be the real one. Taking it for a title would then drop rows.
    pub fn rival_of(&self, header: usize) -> Option<usize> {
        let names = &self.lines[header];
        let known: HashSet<&String> = names.fields.iter().collect();
        let is_narrower_header = |line: &Line| {
            line.filled() > 1 && line.fields.iter().all(|name| name.is_empty() || known.contains(name))
        };
        let is_as_full = |line: &Line| line.filled() > 1 && line.filled() + 1 >= names.used();
        let joined = (self.comments..header).rev().take_while(|at| !self.lines[at + 1].after_gap);
        joined.filter(|at| is_narrower_header(&self.lines[*at]) || is_as_full(&self.lines[*at])).last()
    }

    /// Whether the line above `header` may name one column, whose values have commas, as in `Smith, John`.
    pub fn may_have_one_column(&self, header: usize) -> bool {
        let is_prose =
            |line: &Line| line.number().is_none() && line.text.windows(2).any(|pair| pair == b", ");
        header == self.comments + 1
            && !self.lines[header].after_gap
            && self.lines[header - 1].fields.len() == 1
            && self.lines[header..].iter().all(is_prose)
    }

    /// The place of the first line that is no title or comment.
    pub fn likely_header(&self) -> Option<usize> {
        let columns = self.columns();
        let full = self.comments + self.rows().iter().position(|line| line.used() >= columns)?;
        let is_data = self.lines[full].number().is_some();
        // Directly under a comment, which may be the header, only a whole column of numbers shows that this is.
        let heads_numbers = if full == self.comments {
            (0..columns).any(|column| self.lines[full + 1..].iter().all(|line| line.has_number_in(column)))
                && full + 1 < self.lines.len()
        } else {
            self.lines[full..].iter().any(|line| line.number().is_some())
        };
        if !is_data && heads_numbers {
            return Some(full);
        }
        // A line above may be the header, if it lacks a name or is commented out.
        let mut header = full;
        for at in (0..full).rev() {
            let (line, below) = (&self.lines[at], &self.lines[at + 1]);
            let may_be_header = if at < self.comments {
                let is_prose = !line.text.starts_with(b"#") || (line.text.starts_with(b"# ") && !is_data);
                at + 1 == full && line.fields.len() == below.fields.len() && !is_prose
            } else {
                line.filled() > 1 && (is_data || line.used() + 1 == columns)
            };
            if below.after_gap || !may_be_header {
                break;
            }
            if line.number().is_none() {
                header = at;
            }
        }
        Some(header)
    }
}
