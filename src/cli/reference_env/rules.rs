//! Where the rules come from.

use std::path::PathBuf;

use super::{EnvError, Translation};
use crate::cli::values::pair;
use crate::net::{Address, ClientTls};
use crate::rules::RuleFiles;
use crate::server::{RuleSource, XdsOptions, xds_header};

const DEFAULT_ROOT: &str = "/srv/runtime_data/current";

impl Translation<'_> {
    pub(super) fn rules(&mut self, source: &mut RuleSource) -> Result<(), EnvError> {
        if !self.stated.has("rules") && !self.stated.has("xds") {
            let by_xds = self.variables.choice("CONFIG_TYPE", &[("FILE", false), ("GRPC_XDS_SOTW", true)])?;
            *source = if by_xds == Some(true) { self.xds_server()? } else { self.runtime_folder()?.into() };
        }
        let load = match source {
            RuleSource::Files(files) => &mut files.options,
            RuleSource::Xds(options) => {
                self.xds_client(options)?;
                &mut options.load
            }
        };
        load.merge_domains = self.variables.is_on("MERGE_DOMAIN_CONFIG")?;
        Ok(())
    }

    fn runtime_folder(&mut self) -> Result<RuleFiles, EnvError> {
        let variables = &mut self.variables;
        let root = variables.path("RUNTIME_ROOT");
        let mut path = root.clone().unwrap_or_else(|| PathBuf::from(DEFAULT_ROOT));
        let application = variables.raw("RUNTIME_APPDIRECTORY").unwrap_or_else(|| "config".into());
        // Go joins a part that starts with a slash like any other.
        let parts = [variables.text("RUNTIME_SUBDIRECTORY").unwrap_or_default(), application];
        path.extend(parts.iter().map(|part| part.trim_start_matches('/')));
        if !path.is_dir() {
            return Err(if root.is_some() { EnvError::NoRuleFolder(path) } else { EnvError::NoRules });
        }
        let dot_files = !variables.is_on("RUNTIME_IGNOREDOTFILES")?;
        Ok(RuleFiles { any_extension: true, dot_files, ..RuleFiles::at(path) })
    }

    fn xds_server(&mut self) -> Result<RuleSource, EnvError> {
        // Go's gRPC takes the name of a resolver before the address.
        let address = |text: &str| text.trim_start_matches("dns:///").trim_start_matches("passthrough:///").parse();
        let server = self.variables.parsed("CONFIG_GRPC_XDS_SERVER_URL", address)?;
        let server = server.unwrap_or(Address::Tcp { host: "localhost".into(), port: 18000 });
        Ok(RuleSource::Xds(Box::new(XdsOptions::new(server))))
    }

    /// The `--xds-*` flags are applied over the result.
    fn xds_client(&mut self, options: &mut XdsOptions) -> Result<(), EnvError> {
        let variables = &mut self.variables;
        if let Some(id) = variables.text("CONFIG_GRPC_XDS_NODE_ID") {
            options.node_id = id;
        }
        for item in variables.text("CONFIG_GRPC_XDS_NODE_METADATA").iter().flat_map(|text| text.split(',')) {
            match pair(item) {
                Ok(pair) => options.node_metadata.push(pair),
                Err(cause) => variables.warn(format!("an item of CONFIG_GRPC_XDS_NODE_METADATA is skipped: {cause}")),
            }
        }
        let headers = |text: &str| text.split(',').map(xds_header).collect::<Result<_, _>>();
        options.headers = variables.parsed("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", headers)?.unwrap_or_default();
        options.wait_for_rules = !variables.is_on("FORCE_START_WITHOUT_INITIAL_CONFIG")?;
        if variables.is_on("CONFIG_GRPC_XDS_SERVER_USE_TLS")? {
            options.tls = Some(ClientTls {
                ca: variables.path("CONFIG_GRPC_XDS_SERVER_TLS_CACERT"),
                identity: variables.identity("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "CONFIG_GRPC_XDS_CLIENT_TLS_KEY")?,
                server_name: variables.text("CONFIG_GRPC_XDS_SERVER_TLS_SAN"),
            });
        }
        // To the reference, 0 in any of these asks for a default.
        for (name, pause) in [
            ("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL", &mut options.first_retry),
            ("XDS_CLIENT_BACKOFF_MAX_INTERVAL", &mut options.longest_retry),
        ] {
            *pause = variables.duration(name)?.filter(|stated| !stated.is_zero()).unwrap_or(*pause);
        }
        let largest = variables.parsed("XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", str::parse::<usize>)?;
        options.max_message_bytes = largest.filter(|bytes| *bytes > 0).unwrap_or(options.max_message_bytes);
        Ok(())
    }
}
