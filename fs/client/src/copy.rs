//! Copying from one file to another, which shares slices where it can.

use crate::{Error, File, Result, open_files::Hold};
use cairn_wire::{
    draft::{Piece, Right},
    master_api::Change,
    node::AttrChange,
    refusal::Refusal,
};

/// Bytes that cannot be shared are copied in steps of this size. A chunk is not sealed to share less.
const COPY_BYTES: u64 = 1 << 20;
/// Less than this is not worth a slice, unless it is the rest of the file.
const SHARED_BYTES: u64 = 32 << 10;

/// What to do with the next so many bytes.
enum Step {
    Share(u64),
    Copy(u64),
}

#[doc(hidden)]
impl File {
    /// Copies some of a range of `from` to `at`, and returns how much. That is 0 only at the end of `from`.
    pub async fn copy_from(&self, from: &File, offset: u64, at: u64, len: u64) -> Result<u64> {
        let len = match from.hold.shared.patiently(from.plan_copy(offset, len)).await? {
            Step::Share(len) if self.writing(self.share(from, offset, at, len)).await? => return Ok(len),
            Step::Share(len) | Step::Copy(len) => len.min(COPY_BYTES),
        };
        let data = from.read(offset, len as usize).await?;
        if !data.is_empty() {
            self.write_from(Some(at), &data).await?;
        }
        Ok(data.len() as u64)
    }

    async fn plan_copy(&self, offset: u64, len: u64) -> Result<Step> {
        let Hold { shared, file } = &self.hold;
        if file.has_unpublished() {
            return Ok(Step::Copy(len));
        }
        file.settle(shared).await;
        let (leased, tail) = shared.view_to_end(file.inode, Some(offset), self.guard()?, false).await?;
        let mut view = leased.view;
        if offset < view.inline_len() {
            return Ok(Step::Copy(len.min(view.inline_len() - offset)));
        }
        if let Some(open) = view.open.as_ref().filter(|open| offset >= open.start) {
            if (open.start + u64::from(tail.len)).saturating_sub(offset).min(len) < COPY_BYTES {
                return Ok(Step::Copy(len));
            }
            shared.seal(file.inode, open.chunk).await?;
            view = shared.view(file.inode, offset, self.guard()?).await?.view;
        }
        // A view has few enough slices for one step.
        let rest = view.attr.size.min(view.covers.end).saturating_sub(offset);
        Ok(if rest == 0 || len < rest.min(SHARED_BYTES) {
            Step::Copy(len)
        } else {
            Step::Share(len.min(rest))
        })
    }

    /// Says whether it could be done. If not, a write does it or finds the reason.
    async fn share(&self, from: &File, offset: u64, at: u64, len: u64) -> Result<bool> {
        let Hold { shared, file } = &self.hold;
        let _turn = self.take_turn().await;
        file.settle(shared).await;
        self.check_writable()?;
        if self.with_draft(|draft| draft.revision.is_some()) == Some(true) {
            return Ok(false);
        }
        let pieces = [Piece { at, len, from: Some((from.inode(), offset)) }].into();
        let publish = Change::Publish {
            inode: file.inode,
            pieces,
            right: Right::Vacancy,
            change: AttrChange::default(),
        };
        match self.change(publish).await {
            Ok(attr) => {
                self.note_size(attr.size);
                Ok(true)
            }
            Err(Error::Refused(
                Refusal::AppendOnly | Refusal::SourceGone | Refusal::NoSpace | Refusal::NeedsNewer(_),
            )) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
