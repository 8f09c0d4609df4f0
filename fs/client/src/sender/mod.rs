//! Gets a file's batches into it, several at a time, each exactly once and in order.
//!
//! Whatever goes wrong on the chain, the cure is the same: have the chunk sealed, learn from the
//! writer's mark which blocks it holds, and send the rest to the next chunk.

mod detours;

use crate::{
    Error, Result,
    open_files::Hold,
    promises::AWAIT_SPACE,
    stream::Batch,
    tail::{append, pause_after},
    witness::Position,
};
use bytes::Bytes;
use cairn_wire::{
    block,
    chunk_api::{Fault, Tail},
    ids::ChunkId,
    limits::CHUNK_BYTES,
    master_api::{Change, Guard, Mark, Reply, Request},
    node::Extent,
    refusal::Refusal,
};
use detours::{PACKED_AT_ONCE, Route};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesOrdered,
};
use std::{collections::VecDeque, sync::Arc};
use tokio::time::{Instant, sleep, sleep_until};

/// An encoded batch, less any blocks that are known to have landed.
struct Flight {
    batch: Batch,
    blocks: Bytes,
    last_seq: u64,
    /// How much data the blocks that were taken off held.
    landed: usize,
    /// Whether it has been found not to fit the end of a chunk that may have been out of date.
    misfit: bool,
}

impl Flight {
    fn new(batch: Batch, blocks: Vec<u8>) -> Flight {
        let headers = block::headers(&blocks).expect("this client has just made these blocks");
        let last_seq = headers.last().map_or(0, |(_, last)| last.origin.seq);
        Flight { batch, blocks: blocks.into(), last_seq, landed: 0, misfit: false }
    }
}

struct Sender {
    hold: Hold,
    /// Oldest first. The first `answers.len()` have been sent to `target`.
    flights: VecDeque<Flight>,
    answers: FuturesOrdered<BoxFuture<'static, std::result::Result<Tail, Fault>>>,
    target: Option<Arc<Extent>>,
    /// A chunk that may hold some of `flights`, and must be sealed before any is sent again.
    to_seal: Option<ChunkId>,
    fruitless: u32,
    may_inline: bool,
}

impl Hold {
    /// Has a sender look at the stream, and starts one if there is none.
    pub fn wake_sender(&self) {
        let has_sender = std::mem::replace(&mut self.file.stream.lock().has_sender, true);
        if has_sender {
            self.file.work.notify_one();
        } else {
            self.shared.runtime.spawn(send(Hold::new(&self.shared, self.file.inode)));
        }
    }
}

/// Runs until the stream is empty.
async fn send(hold: Hold) {
    let (shared, file) = (hold.shared.clone(), hold.file.clone());
    let target = file.stream.lock().target.clone();
    let (flights, answers) = (VecDeque::new(), FuturesOrdered::new());
    let mut sender = Sender { hold, flights, answers, target, to_seal: None, fruitless: 0, may_inline: true };
    let mut encoding = None;
    loop {
        sender.send_all(encoding.is_some()).await;
        file.tell_of_loss(&shared).await;
        file.send_stranded_attributes(&shared).await;
        let due = {
            let mut stream = file.stream.lock();
            if stream.due().is_some_and(|due| due <= Instant::now()) {
                stream.close(&shared, |_| {});
            }
            encoding = encoding.or_else(|| stream.queue.pop_front());
            stream.target = sender.target.clone();
            if stream.has_untold_loss {
                continue;
            }
            stream.has_sender = encoding.is_some() || stream.due().is_some() || !sender.flights.is_empty();
            if !stream.has_sender {
                return;
            }
            stream.due()
        };
        tokio::select! {
            biased;
            Some(answer) = sender.answers.next() => sender.take_answer(answer).await,
            Some(blocks) = OptionFuture::from(encoding.as_mut().map(|(_, blocks)| blocks)) => {
                if let Some((batch, _)) = encoding.take() {
                    sender.flights.push_back(Flight::new(batch, blocks));
                }
            }
            () = file.work.notified() => {}
            Some(()) = OptionFuture::from(due.map(sleep_until)) => {}
        }
    }
}

impl Sender {
    /// Sends every flight that can go now.
    async fn send_all(&mut self, more_to_come: bool) {
        while let Some(flight) = self.flights.get(self.answers.len()) {
            let before = self.answers.len().checked_sub(1).map(|last| &self.flights[last]);
            let (doomed, guard, more_queued) = {
                let stream = self.hold.file.stream.lock();
                let failed = flight.batch.handles.iter().find_map(|fate| fate.get().cloned());
                (
                    stream.check_epoch(flight.batch.epoch).err().or(failed),
                    stream.guard,
                    !stream.queue.is_empty(),
                )
            };
            let is_last = self.flights.len() == 1 && !more_to_come && !more_queued;
            let route = if self.to_seal.is_some() { Route::Chain } else { self.route(flight, is_last) };
            let place = self.target.as_ref().and_then(|target| match flight.batch.at {
                Some(at) => Some((target, Some(u32::try_from(at.checked_sub(target.start)?).ok()?))),
                None => Some((target, None)),
            });
            // A mark gives the end of the last block only, so nothing may follow one whose end is wanted.
            let may_follow = before.is_none_or(|before| before.batch.report_end.is_none());
            match (doomed, place) {
                (None, Some((target, _))) if route == Route::Chain && !self.has_room(target, flight) => {
                    if before.is_some() {
                        return;
                    }
                    (self.to_seal, self.target) = (Some(target.chunk), None);
                }
                (None, Some((target, at))) if may_follow && route == Route::Chain => {
                    let (after, blocks) = (before.map(|before| before.last_seq), flight.blocks.clone());
                    self.answers.push_back(
                        append(&self.hold.shared, target, (after, at), flight.batch.sync, blocks).boxed(),
                    );
                }
                _ if before.is_some() => return,
                (Some(error), _) => self.finish(Err(error)),
                _ if route == Route::Master => self.write_inline(guard).await,
                // The next batch is ready, and can share the step.
                _ if route == Route::Pack
                    && (more_to_come || more_queued)
                    && self.flights.len() < PACKED_AT_ONCE =>
                {
                    return;
                }
                _ if route == Route::Pack => self.write_packed(guard).await,
                _ => match self.target.as_ref().map(|target| target.start) {
                    Some(start) => self.misfit(start).await,
                    None => self.find_target(guard).await,
                },
            }
        }
    }

    /// False if the chunk is known to be too full for a flight, after those that are on their way to it.
    fn has_room(&self, target: &Extent, flight: &Flight) -> bool {
        let known = self.hold.file.tail.lock().filter(|(chunk, ..)| *chunk == target.chunk);
        let landed = known.map_or(0, |(_, tail, _)| u64::from(tail.len));
        let on_their_way: u64 = self.flights.iter().take(self.answers.len()).map(Flight::len).sum();
        landed + on_their_way + flight.len() <= CHUNK_BYTES.into()
    }

    /// Ends the oldest flight. Where in the file it ended is known if anyone wants to know.
    fn finish(&mut self, end: Result<u64>) {
        let Some(Flight { mut batch, .. }) = self.flights.pop_front() else { return };
        let mut stream = self.hold.file.stream.lock();
        match end {
            Ok(end) => {
                if let Some(report) = batch.report_end.take() {
                    _ = report.send(end);
                }
            }
            Err(error) => {
                tracing::warn!("a write to inode {} failed: {error}", self.hold.file.inode);
                for fate in &batch.handles {
                    fate.get_or_init(|| error.clone());
                }
                stream.end = None;
                stream.has_untold_loss |= error != Refusal::Rebuilt.into();
            }
        }
        stream.settle(&self.hold.shared, &batch);
        self.hold.file.progress.notify_waiters();
    }

    async fn take_answer(&mut self, answer: std::result::Result<Tail, Fault>) {
        let (Some(target), Some(flight)) = (self.target.clone(), self.flights.front()) else { return };
        match answer {
            Ok(tail) => {
                self.hold.file.note_tail(target.chunk, tail);
                {
                    let (mut stream, is_unsynced) = (self.hold.file.stream.lock(), !flight.batch.sync);
                    stream.unsynced = is_unsynced.then_some((target.chunk, flight.last_seq));
                    stream.witnesses.unsynced =
                        is_unsynced.then_some(Position { chunk: target.chunk, len: tail.len });
                }
                self.fruitless = 0;
                self.finish(Ok(target.start + u64::from(tail.len)));
            }
            // It was not written, so neither were those that had to follow it.
            Err(Fault::WrongOffset { len }) => {
                self.answers = FuturesOrdered::new();
                self.misfit(target.start + u64::from(len)).await;
            }
            Err(fault) => {
                tracing::debug!("chunk {}: {fault}", target.chunk);
                // The chunk may hold more than was answered for.
                *self.hold.file.tail.lock() = None;
                (self.answers, self.target, self.to_seal) = (FuturesOrdered::new(), None, Some(target.chunk));
                if self.fruitless > 0 {
                    sleep(pause_after(self.fruitless)).await;
                }
                self.fruitless += 1;
            }
        }
    }

    /// The oldest flight must land at an offset, and the target says that the file ends at `end`.
    async fn misfit(&mut self, end: u64) {
        let Some(flight) = self.flights.front_mut() else { return };
        let (at, epoch) = (flight.batch.at.unwrap_or(end), flight.batch.epoch);
        self.target = None;
        flight.misfit = !flight.misfit;
        if flight.misfit {
            return;
        }
        let guard = {
            let stream = self.hold.file.stream.lock();
            stream.check_epoch(epoch).map(|()| stream.guard)
        };
        let hole = match guard {
            Ok(guard) if at > end => {
                self.change(guard, Change::Truncate { inode: self.hold.file.inode, size: at }).await
            }
            Ok(_) => Err(Refusal::AppendOnly.into()),
            Err(error) => Err(error),
        };
        match hole {
            // Another mount has written further on, and may have left a hole here.
            Err(Error::Refused(Refusal::AppendOnly)) => {
                self.hold.file.stream.lock().end = None;
                for flight in self.flights.iter_mut().take_while(|flight| flight.batch.at.is_some()) {
                    flight.batch.fills_hole = true;
                }
            }
            Err(error) => self.finish(Err(error)),
            Ok(()) => {}
        }
    }

    async fn change(&mut self, guard: Guard, change: Change) -> Result<()> {
        self.hold.shared.note_expiry(guard, self.hold.shared.change(guard, change).await).map(drop)
    }

    async fn find_target(&mut self, guard: Guard) {
        let (shared, inode) = (self.hold.shared.clone(), self.hold.file.inode);
        let landed = self.hold.file.stream.lock().unsynced;
        let closed = shared.files.lock().unsynced(inode);
        let request = Request::NextChunk {
            inode,
            after: self.to_seal,
            writer: shared.id,
            host: shared.host_name.clone(),
            guard,
        };
        let open = match shared.masters.call(&request).await {
            Ok(Reply::Chunk { mark, open }) => {
                let sealed_now = self.to_seal.take();
                let is_sealed = |chunk| match &open {
                    Ok(open) => open.chunk != chunk,
                    Err(_) => sealed_now == Some(chunk),
                };
                if let Some(landed) = landed.filter(|(chunk, _)| is_sealed(*chunk)) {
                    self.hold.file.stream.lock().check_mark(landed, mark.seq);
                }
                if let Some(write) = closed.filter(|write| is_sealed(write.chunk)) {
                    shared.check_closed(write, mark.seq);
                }
                // The master does not recall the lease of the writer for whom it adds a chunk.
                shared.leases.lock().recall(inode);
                self.drop_landed(mark);
                open.map_err(Error::from)
            }
            Ok(other) => Err(other.into()),
            Err(error) => Err(error.into()),
        };
        let open = shared.note_expiry(guard, open);
        let oldest = self.flights.front().filter(|_| open == Err(Error::Refused(Refusal::NoSpace)));
        self.hold.file.stream.lock().awaits_space = oldest.map(|flight| flight.landed);
        match open {
            Ok(open) => self.target = Some(Arc::new(open)),
            Err(Error::Refused(Refusal::NoSpace)) => {
                tracing::warn!("writes to inode {inode} wait for space");
                self.hold.file.progress.notify_waiters();
                sleep(AWAIT_SPACE).await;
            }
            Err(error) => {
                while !self.flights.is_empty() {
                    self.finish(Err(error.clone()));
                }
            }
        }
    }

    fn drop_landed(&mut self, mark: Mark) {
        while self.flights.front().is_some_and(|flight| flight.last_seq <= mark.seq) {
            self.fruitless = 0;
            self.finish(Ok(mark.end));
        }
        let Some(flight) = self.flights.front_mut() else { return };
        for (_, header) in block::headers(&flight.blocks).unwrap_or_default() {
            if header.origin.seq <= mark.seq {
                flight.blocks = flight.blocks.slice(header.size()..);
                flight.landed += header.raw_len as usize;
                flight.batch.at = flight.batch.at.map(|at| at + u64::from(header.raw_len));
            }
        }
    }
}
