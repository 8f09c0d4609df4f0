//! Reads into the page cache.

use super::LOOK_EVERY;
use crate::{
    errno::{Failure, Result},
    kernel_size::{Moment, Verdict},
    opened::Opened,
    request,
};
use std::{ops::Range, sync::Arc};
use tokio::time::sleep;

/// A read into the page cache, until it has been answered.
pub struct Filling {
    opened: Arc<Opened>,
    range: Range<u64>,
    made: Option<Moment>,
    /// The largest size that the kernel may have had when the file was last looked at.
    size_before: u64,
}

impl Filling {
    pub fn begin(opened: &Arc<Opened>, range: Range<u64>) -> Filling {
        let mut state = opened.page_cache.state.lock();
        (state.filling, state.filled_to) = (state.filling + 1, state.filled_to.max(range.end));
        let made = state.size.date_read(request::caller(), range.start);
        Filling { opened: opened.clone(), range, made, size_before: state.size.at_most() }
    }

    /// Says whether the kernel may be told that the file ends here. If not, the file has grown meanwhile, and must be
    /// read again. It fails if the kernel must ask again.
    pub async fn may_end_at(&mut self, at: u64) -> Result<bool> {
        let (cache, thread) = (&self.opened.page_cache, request::caller());
        loop {
            let verdict = {
                let mut state = cache.state.lock();
                if state.size.at_most() > self.size_before.max(at) {
                    self.size_before = state.size.at_most();
                    return Ok(false);
                }
                let verdict = state.size.judge_short_read(thread, self.made, at);
                if let Verdict::Answer = verdict {
                    state.note_short(at);
                    request::keep_until_answered(cache.unsent.clone());
                    return Ok(true);
                }
                verdict
            };
            // Pages that are being dropped may be waiting for this read.
            while cache.is_told_without_drop() {
                sleep(LOOK_EVERY).await;
            }
            let acted = cache.await_acting().await;
            if let Verdict::Fail = verdict {
                cache.state.lock().size.expect_retry(self.range.clone(), acted);
                return Err(Failure::Errno(libc::EINTR));
            }
        }
    }
}

impl Drop for Filling {
    fn drop(&mut self) {
        self.opened.page_cache.state.lock().filling -= 1;
    }
}
