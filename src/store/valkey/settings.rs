//! Warns of server settings under which records can be lost.

use std::collections::HashMap;

use redis::InfoDict;

use super::connection::Connection;
use super::failure::within;
use super::link::Link;

/// Hosted servers may refuse either command, and then nothing is known.
pub(super) async fn warn_of_risks(link: &Link, connection: &mut Connection) {
    let key = link.layout.meta();
    let ask = async {
        let info: InfoDict = connection.query_holder(&key, &redis::cmd("INFO")).await?;
        let config: Option<HashMap<String, String>> =
            connection.query_holder(&key, redis::cmd("CONFIG").arg("GET").arg("appendfsync")).await.ok();
        Ok(risks(&info, config.and_then(|mut config| config.remove("appendfsync")).as_deref()))
    };
    match within(link.patience(), ask).await {
        Ok(risks) => risks.iter().for_each(|risk| tracing::warn!("{risk}")),
        Err(cause) => tracing::info!(%cause, "cannot check the store's eviction and persistence settings"),
    }
}

fn risks(info: &InfoDict, appendfsync: Option<&str>) -> Vec<&'static str> {
    let mut risks = Vec::new();
    let policy = info.get::<String>("maxmemory_policy").filter(|_| info.get::<u64>("maxmemory") > Some(0));
    match policy.as_deref() {
        None | Some("noeviction") => {}
        Some(policy) if policy.starts_with("allkeys") => risks.push(
            "when its memory is full the store may evict balances, plans and overrides; \
             set maxmemory-policy to noeviction",
        ),
        Some(_) => risks.push(
            "when its memory is full the store may evict counters, holds, timed overrides and the record of top-ups; \
             set maxmemory-policy to noeviction",
        ),
    }
    if info.get::<u8>("aof_enabled") == Some(0) {
        risks.push(
            "if the store restarts it loses the balances, plans and overrides changed since its last snapshot; \
             to keep them set appendonly to yes and appendfsync to always",
        );
    } else if appendfsync.is_some_and(|mode| mode != "always") {
        risks.push(
            "if the store's machine fails it loses the latest changes to balances; \
             to keep them set appendfsync to always",
        );
    }
    risks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_risky_settings_are_named() {
        let count = |info: &str, appendfsync| risks(&InfoDict::new(info), Some(appendfsync)).len();
        assert_eq!(count("maxmemory:9\nmaxmemory_policy:noeviction\naof_enabled:1", "always"), 0);
        assert_eq!(count("maxmemory:0\nmaxmemory_policy:allkeys-lru\naof_enabled:1", "always"), 0);
        assert_eq!(count("maxmemory:9\nmaxmemory_policy:allkeys-lru\naof_enabled:1", "everysec"), 2);
        assert_eq!(count("maxmemory:9\nmaxmemory_policy:volatile-ttl\naof_enabled:0", "always"), 2);
    }
}
