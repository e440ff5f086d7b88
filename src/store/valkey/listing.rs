//! Reads lasting records in bulk, through their index.

use super::connection::{Connection, PRUNE};
use super::failure::{Failure, within};
use super::layout::{decode, key_in};
use super::link::Link;
use crate::store::{Class, Key, Stored};

/// The most records in one command, so that calls are not held up behind it.
pub(super) const MOST_READ: usize = 500;

pub(super) struct Listing {
    pub records: Vec<(Key, Stored)>,
    /// Where the next page starts, if there may be one.
    pub last: Option<Key>,
}

/// The live records among the `most` that follow `after` in the index.
pub(super) async fn page(
    link: &Link,
    connection: &mut Connection,
    class: Class,
    after: Option<Key>,
    most: usize,
) -> Result<Listing, Failure> {
    let (layout, most) = (&link.layout, most.clamp(1, MOST_READ));
    let start = layout.class_start(class).into_bytes();
    let from = [b"(", &after.map_or_else(|| start.clone(), |key| layout.name(key))[..]].concat();
    let to = [b"(", &start[..], b"~"].concat();
    let mut range = redis::cmd("ZRANGE");
    range.arg(layout.index()).arg(from).arg(to).arg("BYLEX").arg("LIMIT").arg(0).arg(most + 1);
    let names: Vec<String> = within(link.patience(), async { Ok(connection.query(&range).await?) }).await?;
    let keys: Option<Vec<_>> = names.iter().take(most).map(|name| key_in(name)).collect();
    let keys = keys.ok_or(Failure::BadReply)?;

    let (records, expired): (Vec<_>, Vec<_>) =
        read(link, connection, &keys).await?.into_iter().partition(|(_, stored)| stored.expires > 0);
    if !expired.is_empty() {
        let prune = connection.run::<()>(&PRUNE, |command| {
            command.arg(1 + expired.len()).arg(layout.index());
            expired.iter().for_each(|(key, _)| _ = command.arg(layout.name(*key)));
        });
        within(link.patience(), async { Ok(prune.await?) }).await?;
    }
    Ok(Listing { records, last: keys.last().copied().filter(|_| names.len() > most) })
}

/// None of `keys` is a counter's. A record that does not exist comes back empty.
pub(super) async fn read(
    link: &Link,
    connection: &mut Connection,
    keys: &[Key],
) -> Result<Vec<(Key, Stored)>, Failure> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let mut get = redis::cmd("MGET");
    keys.iter().for_each(|key| _ = get.arg(link.layout.name(*key)));
    let values: Vec<Option<Vec<u8>>> = within(link.patience(), async { Ok(connection.query(&get).await?) }).await?;
    let now = link.table.now();
    keys.iter().zip(values).map(|(key, value)| Ok((*key, decode(*key, value.as_deref(), now)?))).collect()
}
