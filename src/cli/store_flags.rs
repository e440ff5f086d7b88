//! The flags that choose and size the store.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;

use super::values::duration;
use crate::net::ClientIdentity;
use crate::server::StoreChoice;
use crate::store::memory::TableOptions;
use crate::store::valkey::{BadStoreUrl, Credentials, Password, Topology, ValkeyOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub(super) struct StoreFlags {
    /// Where counts are kept: `local` (memory, saved in the data folder), `memory` (lost at exit), or a server's URL
    ///
    /// Replicas share limits through Valkey or Redis:
    ///   redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]
    ///   redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/MASTER[/DATABASE]
    ///   redis+cluster://[USER:PASSWORD@]HOST:PORT,HOST:PORT
    ///   redis+unix://[USER:PASSWORD@]/PATH[?db=DATABASE]
    /// For TLS write rediss in place of redis.
    #[arg(verbatim_doc_comment)]
    #[arg(long, env = "CUPO_STORE", value_name = "URL", default_value = "local", hide_env_values = true)]
    pub store: String,

    /// The local store's folder
    #[arg(long, env = "CUPO_DATA", value_name = "DIR", default_value = "./cupo-data")]
    pub data: PathBuf,

    /// The most counters kept in memory; past it the expired go first, then the least used
    #[arg(long, env = "CUPO_MAX_COUNTERS", value_name = "N", default_value_t = TableOptions::default().max_counters)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000_000_000))]
    pub max_counters: usize,

    #[command(flatten)]
    pub remote: RemoteFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Valkey or Redis store")]
pub(super) struct RemoteFlags {
    /// How long a call waits for the server before `on_store_failure` answers it [default: 10ms]
    #[arg(long, env = "CUPO_STORE_TIMEOUT", value_name = "TIME", value_parser = duration)]
    store_timeout: Option<Duration>,

    /// What every key starts with; replicas share limits only if they share it [default: cupo:]
    #[arg(long, env = "CUPO_STORE_PREFIX", value_name = "TEXT")]
    store_prefix: Option<String>,

    /// The ACL user, in place of the URL's
    #[arg(long, env = "CUPO_STORE_USER", value_name = "NAME")]
    store_user: Option<String>,

    /// A file with the password, in place of the URL's; it is read again at each reconnection
    #[arg(long, env = "CUPO_STORE_PASSWORD_FILE", value_name = "FILE")]
    store_password_file: Option<PathBuf>,

    /// The ACL user for the Sentinels themselves
    #[arg(long, env = "CUPO_STORE_SENTINEL_USER", value_name = "NAME")]
    store_sentinel_user: Option<String>,

    /// A file with the password for the Sentinels themselves
    #[arg(long, env = "CUPO_STORE_SENTINEL_PASSWORD_FILE", value_name = "FILE")]
    store_sentinel_password_file: Option<PathBuf>,

    /// The CAs to trust for the server's certificate, in place of the system's
    #[arg(long, env = "CUPO_STORE_TLS_CA", value_name = "FILE")]
    store_tls_ca: Option<PathBuf>,

    /// The certificate to show a server that asks for one
    #[arg(long, env = "CUPO_STORE_TLS_CERT", value_name = "FILE", requires = "store_tls_key")]
    store_tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "CUPO_STORE_TLS_KEY", value_name = "FILE", requires = "store_tls_cert")]
    store_tls_key: Option<PathBuf>,

    /// Accept any name in a certificate that a trusted CA signed
    #[arg(long, env = "CUPO_STORE_TLS_SKIP_HOSTNAME_VERIFICATION")]
    store_tls_skip_hostname_verification: bool,
}

impl RemoteFlags {
    /// Whatever a flag states replaces what `options` had.
    pub fn apply(&self, mut options: ValkeyOptions) -> Result<ValkeyOptions, &'static str> {
        let log_in = |credentials: &mut Credentials, user: &Option<String>, file: &Option<PathBuf>| {
            credentials.user = user.clone().or(credentials.user.take());
            credentials.password = file.clone().map(Password::File).or(credentials.password.take());
        };
        options.timeout = self.store_timeout.unwrap_or(options.timeout);
        options.prefix = self.store_prefix.clone().unwrap_or(options.prefix);
        log_in(&mut options.credentials, &self.store_user, &self.store_password_file);
        if let Topology::Sentinel { credentials, .. } = &mut options.topology {
            log_in(credentials, &self.store_sentinel_user, &self.store_sentinel_password_file);
        } else if self.store_sentinel_user.is_some() || self.store_sentinel_password_file.is_some() {
            return Err("the --store-sentinel-* flags need a redis+sentinel:// URL");
        }
        let identity = self.store_tls_cert.clone().zip(self.store_tls_key.clone());
        if let Some(tls) = &mut options.tls {
            tls.ca = self.store_tls_ca.clone().or(tls.ca.take());
            tls.identity = identity.map(|(cert, key)| ClientIdentity { cert, key }).or(tls.identity.take());
            tls.skip_hostname_verification |= self.store_tls_skip_hostname_verification;
        } else if self.store_tls_ca.is_some() || identity.is_some() || self.store_tls_skip_hostname_verification {
            return Err("the --store-tls-* flags need a URL that starts with rediss, or nothing would be encrypted");
        }
        Ok(options)
    }
}

impl StoreFlags {
    pub fn choice(&self) -> Result<StoreChoice, Box<dyn Error>> {
        match self.store.as_str() {
            "local" => Ok(StoreChoice::Local { folder: self.data.clone() }),
            "memory" => Ok(StoreChoice::Memory),
            url => match url.parse() {
                Ok(options) => Ok(StoreChoice::Valkey(Box::new(self.remote.apply(options)?))),
                Err(fault @ BadStoreUrl::Scheme) => Err(format!("--store is local, memory or a URL: {fault}").into()),
                Err(fault) => Err(format!("--store: {fault}").into()),
            },
        }
    }

    pub fn table(&self) -> TableOptions {
        TableOptions { max_counters: self.max_counters, ..TableOptions::default() }
    }
}
