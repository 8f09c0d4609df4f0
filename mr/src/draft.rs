//! A job as its command line describes it, before it is submitted.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::input::Piece;

/// A file or directory for the tasks' working directories.
pub struct Shipment {
    pub source: PathBuf,
    pub name: OsString,
    /// It is an archive, and tasks see a directory of its contents.
    pub unpack: bool,
}

/// `P` is the kind of program, so that each kind can make a draft without knowing of the others.
pub struct Draft<P> {
    pub name: String,
    pub program: P,
    pub files: Vec<Piece>,
    pub side: Vec<Piece>,
    pub reducers: usize,
    pub shipments: Vec<Shipment>,
    pub lines_per_map: Option<u64>,
    /// So many maps each read all the files, instead of a split of them.
    pub readings: Option<usize>,
    pub lazy: bool,
}

impl<P> Draft<P> {
    pub fn new(name: &str, program: P, files: Vec<Piece>, reducers: usize) -> Draft<P> {
        Draft {
            name: name.to_owned(),
            program,
            files,
            side: Vec::new(),
            reducers,
            shipments: Vec::new(),
            lines_per_map: None,
            readings: None,
            lazy: false,
        }
    }

    pub fn map_program<Q>(self, wrap: impl FnOnce(P) -> Q) -> Draft<Q> {
        let Draft { name, program, files, side, reducers, shipments, lines_per_map, readings, lazy } = self;
        Draft {
            name,
            program: wrap(program),
            files,
            side,
            reducers,
            shipments,
            lines_per_map,
            readings,
            lazy,
        }
    }
}
