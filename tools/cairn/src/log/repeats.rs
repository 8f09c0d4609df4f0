//! Lets each place in the source log only so many lines at a time, and counts the rest.

use parking_lot::Mutex;
use std::{
    collections::HashMap,
    fmt::Debug,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};
use tracing::{Event, Subscriber, callsite::Identifier, field::Field};
use tracing_subscriber::layer::{Context, Layer};

const WINDOW: Duration = Duration::from_secs(10);
/// Enough to name every chunkd of a rack, or each file of a small burst of failures.
const LINES_IN_WINDOW: u64 = 50;

/// It has an entry for each place that has logged, so the source bounds its size.
#[derive(Default)]
pub struct Repeats(Arc<Mutex<HashMap<Identifier, Place>>>);

struct Place {
    window_began: Instant,
    lines: u64,
    /// Since the last count was logged.
    left_out: u64,
}

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        // The counts themselves come at most once a window for each place.
        if event.metadata().target() == module_path!() {
            return true;
        }
        let (now, id, mut places) = (Instant::now(), event.metadata().callsite(), self.0.lock());
        let place = places.entry(id.clone()).or_insert(Place { window_began: now, lines: 0, left_out: 0 });
        if now >= place.window_began + WINDOW {
            (place.window_began, place.lines) = (now, 0);
        }
        if place.lines < LINES_IN_WINDOW {
            place.lines += 1;
            return true;
        }
        place.left_out += 1;
        if place.left_out == 1 && !self.count_later(id, place.window_began + WINDOW - now, message(event)) {
            // The next line that is left out tries again.
            place.left_out = 0;
        }
        false
    }
}

impl Repeats {
    /// Logs the count when the window ends, since no later line may come to carry it. False if it cannot.
    fn count_later(&self, id: Identifier, wait: Duration, example: String) -> bool {
        let places = self.0.clone();
        let count = move || {
            thread::sleep(wait);
            let left_out = places.lock().get_mut(&id).map_or(0, |place| std::mem::take(&mut place.left_out));
            tracing::warn!("left out {left_out} more like this: {example}");
        };
        thread::Builder::new().spawn(count).is_ok()
    }
}

fn message(event: &Event<'_>) -> String {
    let mut message = String::new();
    event.record(&mut |field: &Field, value: &dyn Debug| {
        if field.name() == "message" {
            message = format!("{value:?}");
        }
    });
    message
}
