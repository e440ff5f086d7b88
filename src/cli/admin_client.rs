//! How commands reach the admin service.

use std::error::Error;
use std::io;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use prost::Message;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use super::client_tls::ClientTlsFlags;
use super::output::{failure, print};
use super::secrets::AdminToken;
use crate::descriptor::{Entries, Printable};
use crate::net::Address;
use crate::proto::cupo::ListRequest;
use crate::proto::cupo::admin_client::AdminClient;
use crate::proto_json;
use crate::server::ACTOR_HEADER;

/// For each request.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) type Client = AdminClient<InterceptedService<Channel, Credentials>>;

/// What the admin service may ask of a client.
#[derive(clap::Args)]
pub(super) struct AdminAccess {
    #[command(flatten)]
    token: AdminToken,

    /// Whom the server's log names for a change [default: $USER]
    #[arg(long, env = "CUPO_ACTOR", value_name = "NAME")]
    actor: Option<String>,

    #[command(flatten)]
    tls: ClientTlsFlags,
}

impl AdminAccess {
    pub async fn connect(&self, address: &Address) -> Result<Client, Box<dyn Error>> {
        let mut headers = HeaderMap::new();
        if let Some(token) = self.token.read()? {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        if let Some(actor) = self.actor.clone().or_else(|| std::env::var("USER").ok()) {
            headers.insert(ACTOR_HEADER, HeaderValue::from_bytes(Printable(actor.as_bytes()).to_string().as_bytes())?);
        }
        let channel = self.tls.connect(address).await?;
        Ok(AdminClient::with_interceptor(channel, Credentials(headers)).max_decoding_message_size(usize::MAX))
    }
}

#[derive(Clone)]
pub(super) struct Credentials(HeaderMap);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().as_mut().extend(self.0.clone());
        request.set_timeout(PATIENCE);
        Ok(request)
    }
}

/// The flags of every admin command. Flatten it last, since it starts headings in the help.
#[derive(clap::Args)]
pub(super) struct AdminFlags {
    /// Print JSON
    #[arg(long, env = "CUPO_JSON")]
    pub json: bool,

    /// The server's admin address
    #[arg(long, env = "CUPO_ADMIN", value_name = "ADDR", default_value = "127.0.0.1:6070")]
    #[arg(help_heading = "Admin service")]
    pub admin: Address,

    #[command(flatten, next_help_heading = "Admin service")]
    access: AdminAccess,
}

impl AdminFlags {
    pub async fn connect(&self) -> Result<Client, Box<dyn Error>> {
        self.access.connect(&self.admin).await
    }

    /// Prints the message, whose type in `cupo.v1` is `name`, as JSON or as `describe` has it.
    pub fn show<M: Message>(&self, name: &str, message: M, describe: impl FnOnce(M) -> String) -> super::Outcome {
        let json = |message| proto_json::to_json(proto_json::descriptor(&format!("cupo.v1.{name}")), message);
        print(if self.json { json(&message)? } else { describe(message) })?;
        Ok(std::process::ExitCode::SUCCESS)
    }
}

/// The reply, or the error in words for people.
pub(super) fn answer<T>(result: Result<Response<T>, Status>) -> io::Result<T> {
    result.map(Response::into_inner).map_err(|status| {
        io::Error::other(match status.code() {
            Code::Unauthenticated => {
                format!("{} (see --admin-token-file and CUPO_ADMIN_TOKEN)", Printable(status.message().as_bytes()))
            }
            _ => failure(&status, "the admin service", "--admin"),
        })
    })
}

/// Which part of a list to show.
#[derive(clap::Args)]
pub(super) struct Selection {
    /// Only this domain
    domain: Option<String>,

    /// Only what has these entries, as KEY=VALUE,KEY=VALUE
    #[arg(value_name = "ENTRIES")]
    containing: Option<Entries>,
}

impl Selection {
    /// Asks for each page in turn. `page` returns the next one's token.
    pub async fn each_page(
        &self,
        mut page: impl AsyncFnMut(ListRequest) -> Result<String, Box<dyn Error>>,
    ) -> Result<(), Box<dyn Error>> {
        let mut request = ListRequest {
            domain: self.domain.clone().unwrap_or_default(),
            containing: self.containing.as_ref().map(Entries::to_string).unwrap_or_default(),
            ..ListRequest::default()
        };
        loop {
            request.page_token = page(request.clone()).await?;
            if request.page_token.is_empty() {
                return Ok(());
            }
        }
    }
}
