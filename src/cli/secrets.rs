//! Secrets that come from a file or a variable.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub(super) struct AdminToken {
    /// A file that holds the admin service's bearer token
    #[arg(long, env = "CUPO_ADMIN_TOKEN_FILE", value_name = "FILE", conflicts_with = "admin_token")]
    admin_token_file: Option<PathBuf>,

    /// The token itself; use the variable, since other users can read a command line
    #[arg(long, env = "CUPO_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
}

impl AdminToken {
    pub fn read(&self) -> Result<Option<String>, String> {
        read("admin token", self.admin_token_file.as_deref(), self.admin_token.as_deref())
    }
}

#[derive(clap::Args)]
pub(super) struct WebhookSecret {
    /// A file that holds the secret that signs webhooks [default: the one that `cupo webhook-secret` prints]
    #[arg(long, env = "CUPO_WEBHOOK_SECRET_FILE", value_name = "FILE", conflicts_with = "webhook_secret")]
    webhook_secret_file: Option<PathBuf>,

    /// The secret itself; use the variable, since other users can read a command line
    #[arg(long, env = "CUPO_WEBHOOK_SECRET", value_name = "SECRET", hide_env_values = true)]
    webhook_secret: Option<String>,
}

impl WebhookSecret {
    pub fn read(&self) -> Result<Option<String>, String> {
        read("webhook secret", self.webhook_secret_file.as_deref(), self.webhook_secret.as_deref())
    }
}

/// Without the line end and byte order mark that editors add.
fn read(what: &str, file: Option<&Path>, given: Option<&str>) -> Result<Option<String>, String> {
    let from_file = |path: &Path| {
        fs::read_to_string(path).map_err(|error| format!("cannot read the {what} from {}: {error}", path.display()))
    };
    let Some(text) = file.map(from_file).transpose()?.or(given.map(str::to_owned)) else { return Ok(None) };
    match text.trim_start_matches('\u{FEFF}').trim() {
        "" => Err(format!("the {what} is empty")),
        secret if secret.bytes().all(|byte| matches!(byte, b' '..=b'~')) => Ok(Some(secret.to_owned())),
        _ => Err(format!("the {what} must be one line of printable ASCII")),
    }
}
