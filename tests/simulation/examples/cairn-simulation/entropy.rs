//! Takes the last of the chance out of a run.
//!
//! The standard library keys its hash tables from `getrandom`, and Tokio seeds `select!` from those keys
//! and a counter. So this program has a `getrandom` of its own, and each seed has a process of its own.

use cairn_simulation::dice::Dice;
use parking_lot::Mutex;
use std::ffi::c_uint;

static DICE: Mutex<Dice> = Mutex::new(Dice::new(0));

pub fn seed(dice: Dice) {
    *DICE.lock() = dice;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(out: *mut u8, len: usize, _flags: c_uint) -> isize {
    let mut bytes = vec![0; len];
    DICE.lock().fill(&mut bytes);
    // SAFETY: as with the C library's function, the caller gives room for `len` bytes.
    unsafe { out.copy_from_nonoverlapping(bytes.as_ptr(), len) };
    len as isize
}
