//! The users file, passwords and tokens.
//!
//! A token is signed with a key drawn from its user's line, so every server with the same file accepts it,
//! and a new password voids it.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use ring::rand::{SecureRandom, SystemRandom};
use ring::{hmac, pbkdf2};
use tokio::sync::Semaphore;

use super::{ListenError, Result, refusal};
use crate::hex::{from_hex, to_hex};

/// The first line of a users file.
pub const FORMAT: &str = "lockd-users 1";
const SCHEME: &str = "pbkdf2-sha256";
const TOKEN_LIFE: Duration = Duration::from_secs(24 * 3600);
/// Passwords are hashed one at a time, so that logins cannot starve keep-alives. This many may wait.
const MAX_LOGINS: usize = 256;

#[derive(Clone)]
struct User {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    hash: Vec<u8>,
    key: hmac::Key,
}

pub struct Users {
    by_name: HashMap<String, User>,
    logins: Semaphore,
    hashing: Arc<Semaphore>,
}

pub fn is_valid_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte))
}

/// The password in what a user has typed or stored.
pub fn first_line(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default()
}

/// A user's line in the file.
pub fn line(name: &str, password: &str, iterations: NonZeroU32) -> std::io::Result<String> {
    let (mut salt, mut hash) = ([0; 16], [0; 32]);
    SystemRandom::new()
        .fill(&mut salt)
        .map_err(|_| std::io::Error::other("the system gives no random bytes"))?;
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &salt, password.as_bytes(), &mut hash);
    Ok(format!("{name}:{SCHEME}:{iterations}:{}:{}", to_hex(&salt), to_hex(&hash)))
}

fn parse_line(line: &str) -> Option<(String, User)> {
    let [name, SCHEME, iterations, salt, hash] = line.split(':').collect::<Vec<_>>()[..] else { return None };
    let hash = from_hex(hash).filter(|hash| hash.len() == 32 && is_valid_name(name))?;
    let key = hmac::Key::new(hmac::HMAC_SHA256, &hash);
    Some((name.to_owned(), User { iterations: iterations.parse().ok()?, salt: from_hex(salt)?, hash, key }))
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Users {
    pub fn load(path: &Path) -> Result<Users, ListenError> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
        let users = text.and_then(|text| Users::parse(&text));
        users.map_err(|why| {
            ListenError::Config(format!("cannot read the users file {}: {why}", path.display()))
        })
    }

    pub fn parse(text: &str) -> Result<Users, String> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        match lines.next().map_or("", |(line, _)| line) {
            FORMAT => {}
            other if other.starts_with("lockd-users ") => {
                return Err(format!("this release cannot read \"{other}\""));
            }
            _ => return Err(format!("it does not start with \"{FORMAT}\"; make it with `lockd passwd`")),
        }
        let mut by_name = HashMap::new();
        for (line, number) in lines {
            let (name, user) =
                parse_line(line).ok_or(format!("line {number} was not made by `lockd passwd`"))?;
            if by_name.insert(name, user).is_some() {
                return Err(format!("line {number} names a user for the second time"));
            }
        }
        Ok(Users { by_name, logins: Semaphore::new(MAX_LOGINS), hashing: Arc::new(Semaphore::new(1)) })
    }

    /// Checks a password, and returns a token.
    pub async fn log_in(&self, name: String, password: String) -> Result<String> {
        let _place = self.logins.try_acquire().map_err(|_| refusal::BUSY)?;
        let turn = self.hashing.clone().acquire_owned().await.map_err(|_| refusal::BUSY)?;
        let user = self.by_name.get(&name);
        // An unknown name takes as long as a wrong password.
        let model = user.or(self.by_name.values().next()).ok_or(refusal::WRONG_PASSWORD)?.clone();
        let matches = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            pbkdf2::verify(
                pbkdf2::PBKDF2_HMAC_SHA256,
                model.iterations,
                &model.salt,
                password.as_bytes(),
                &model.hash,
            )
        });
        match (matches.await, self.token_for(&name)) {
            (Ok(Ok(())), Some(token)) => Ok(token),
            _ => Err(refusal::WRONG_PASSWORD.into()),
        }
    }

    pub fn token_for(&self, name: &str) -> Option<String> {
        let (user, claim) =
            (self.by_name.get(name)?, format!("{name}:{}", unix_time() + TOKEN_LIFE.as_secs()));
        Some(format!("{claim}:{}", to_hex(hmac::sign(&user.key, claim.as_bytes()).as_ref())))
    }

    /// The name of the user whose token a call carries.
    pub fn caller<'a>(&self, headers: &'a HeaderMap) -> Result<&'a str> {
        let token = headers.get("token").or(headers.get("authorization")).ok_or(refusal::NO_USER)?;
        let verified = || {
            let (claim, signature) = token.to_str().ok()?.trim_start_matches("Bearer ").rsplit_once(':')?;
            let (name, expiry) = claim.split_once(':')?;
            hmac::verify(&self.by_name.get(name)?.key, claim.as_bytes(), &from_hex(signature)?).ok()?;
            (unix_time() < expiry.parse().ok()?).then_some(name)
        };
        Ok(verified().ok_or(refusal::BAD_TOKEN)?)
    }
}
