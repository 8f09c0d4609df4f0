//! Programs that would notice if names or locks stopped behaving as on one machine.

use crate::rig::{Worker, close};
use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

/// One mount keeps renaming a new file, with the next number, over `register`, and all read it. With
/// a single writer, the history is linearizable if no read gives a number below one whose write or
/// read had ended before it began, or above the last whose write had begun.
pub fn register(mounts: &[&Path], rest: Duration) -> Vec<Worker> {
    let (begun, ended) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let (new, current) = (mounts[0].join("register.new"), mounts[0].join("register"));
    fs::write(&current, "0").unwrap();
    let mut workers = Vec::new();
    for mount in mounts {
        let (path, begun, ended) = (mount.join("register"), begun.clone(), ended.clone());
        workers.push(Worker::repeat(format!("the reader of {}", path.display()), rest, move || {
            let least = ended.load(SeqCst);
            let number = fs::read_to_string(&path)?.parse().unwrap();
            let possible = least..=begun.load(SeqCst);
            assert!(possible.contains(&number), "the register held {number}, not {possible:?}");
            ended.fetch_max(number, SeqCst);
            Ok(())
        }));
    }
    workers.push(Worker::repeat("the writer of the register", rest, move || {
        let number = begun.fetch_add(1, SeqCst) + 1;
        let mut file = File::create_new(&new)?;
        file.write_all(number.to_string().as_bytes())?;
        close(file)?;
        fs::rename(&new, &current)?;
        ended.fetch_max(number, SeqCst);
        Ok(())
    }));
    workers
}

/// Every mount races to make the directories `tickets/0`, `tickets/1` and so on. Each must have one
/// winner: none if a repeated request met its own effect, and two if an acknowledged one was lost.
#[derive(Clone, Default)]
pub struct Tickets(Arc<Mutex<Vec<u32>>>);

impl Tickets {
    pub fn taker(&self, mount: &Path, rest: Duration) -> Worker {
        let (winners, directory) = (self.0.clone(), mount.join("tickets"));
        fs::create_dir_all(&directory).unwrap();
        Worker::repeat(format!("the taker of {}", directory.display()), rest, move || {
            let number = winners.lock().unwrap().len();
            let won = match fs::create_dir(directory.join(number.to_string())) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => 0,
                made => made.map(|()| 1)?,
            };
            let mut winners = winners.lock().unwrap();
            if winners.len() == number {
                winners.push(0);
            }
            winners[number] += won;
            Ok(())
        })
    }

    /// Gives the number of tickets.
    pub fn check(&self, mount: &Path) -> usize {
        let winners = self.0.lock().unwrap();
        for (number, winners) in winners.iter().enumerate() {
            assert_eq!(*winners, 1, "the winners of ticket {number}");
        }
        assert_eq!(fs::read_dir(mount.join("tickets")).unwrap().count(), winners.len());
        winners.len()
    }
}

/// Every mount locks `counter`, reads it and appends the number of lines that it found.
pub fn counter(mount: &Path, rest: Duration) -> Worker {
    let path = mount.join("counter");
    Worker::repeat(format!("the locker of {}", path.display()), rest, move || {
        let count = || {
            let mut file = File::options().create(true).read(true).append(true).open(&path)?;
            file.lock()?;
            let next = read_counter(&mut file)?;
            file.write_all(format!("{next}\n").as_bytes())?;
            file.unlock()?;
            close(file)
        };
        match count() {
            // The mount was silent for too long, and lost the lock.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => Ok(()),
            counted => counted,
        }
    })
}

/// Checks that no two holders of the lock overlapped, and gives the count.
pub fn read_counter(file: &mut File) -> io::Result<usize> {
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    for (number, line) in text.lines().enumerate() {
        assert_eq!(line.parse(), Ok(number), "a line of the counter");
    }
    Ok(text.lines().count())
}
