//! Says what became of the variables that were set and not translated.

use super::Variables;
use crate::descriptor::Printable;

/// Translated whenever their feature is on.
pub(super) const TRANSLATED: &str = "
    HOST PORT GRPC_HOST GRPC_PORT GRPC_UDS DEBUG_HOST DEBUG_PORT GRPC_MAX_CONNECTION_AGE
    GRPC_SERVER_USE_TLS GRPC_SERVER_TLS_CERT GRPC_SERVER_TLS_KEY GRPC_SERVER_TLS_CA_CERT
    GRPC_CLIENT_TLS_CACERT GRPC_CLIENT_TLS_SAN
    HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED REDIS_HEALTH_CHECK_ACTIVE_CONNECTION LOG_LEVEL LOG_FORMAT

    CONFIG_TYPE MERGE_DOMAIN_CONFIG RUNTIME_ROOT RUNTIME_SUBDIRECTORY RUNTIME_APPDIRECTORY RUNTIME_IGNOREDOTFILES
    FORCE_START_WITHOUT_INITIAL_CONFIG CONFIG_GRPC_XDS_SERVER_URL CONFIG_GRPC_XDS_NODE_ID CONFIG_GRPC_XDS_NODE_METADATA
    CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS CONFIG_GRPC_XDS_SERVER_USE_TLS CONFIG_GRPC_XDS_SERVER_TLS_CACERT
    CONFIG_GRPC_XDS_SERVER_TLS_SAN CONFIG_GRPC_XDS_CLIENT_TLS_CERT CONFIG_GRPC_XDS_CLIENT_TLS_KEY
    XDS_CLIENT_BACKOFF_INITIAL_INTERVAL XDS_CLIENT_BACKOFF_MAX_INTERVAL XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES

    SHADOW_MODE QUOTA_MODE RESPONSE_DYNAMIC_METADATA STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT
    USE_CALENDAR_MONTH_RATE_LIMIT LIMIT_PER_UNIT_HEADERS_ENABLED
    LIMIT_RESPONSE_HEADERS_ENABLED LIMIT_LIMIT_HEADER LIMIT_REMAINING_HEADER LIMIT_RESET_HEADER
    LIMIT_REQUEST_HEADERS_ENABLED LIMIT_REQUEST_LIMIT_HEADER LIMIT_REQUEST_REMAINING_HEADER LIMIT_REQUEST_RESET_HEADER

    BACKEND_TYPE CACHE_KEY_PREFIX REDIS_URL REDIS_TYPE REDIS_SOCKET_TYPE REDIS_AUTH REDIS_SENTINEL_AUTH REDIS_PERSECOND
    REDIS_TLS REDIS_TLS_CACERT REDIS_TLS_CLIENT_CERT REDIS_TLS_CLIENT_KEY REDIS_TLS_SKIP_HOSTNAME_VERIFICATION

    NEAR_LIMIT_RATIO DISABLE_STATS USE_PROMETHEUS PROMETHEUS_ADDR PROMETHEUS_PATH
    PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS
    USE_STATSD USE_DOG_STATSD STATSD_HOST STATSD_PORT STATSD_PROTOCOL STATS_FLUSH_INTERVAL EXTRA_TAGS
    TRACING_ENABLED TRACING_EXPORTER_PROTOCOL TRACING_SAMPLING_RATE
    TRACING_SERVICE_NAME TRACING_SERVICE_NAMESPACE TRACING_SERVICE_INSTANCE_ID
";

/// Never translated, and nothing is lost: the names, then why.
pub(super) const HARMLESS: &[(&str, &str)] = &[
    ("RUNTIME_WATCH_ROOT", "both a swapped link and a changed file reload the rules"),
    ("GRPC_MAX_CONNECTION_AGE_GRACE", "open calls get 30 s to finish"),
    (
        "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL XDS_CLIENT_BACKOFF_RANDOM_FACTOR XDS_CLIENT_BACKOFF_JITTER",
        "the pause between attempts doubles, with jitter",
    ),
    ("EXPIRATION_JITTER_MAX_SECONDS", "cupo chooses when its keys expire"),
    ("LOCAL_CACHE_SIZE_IN_BYTES", "--max-counters bounds what is kept in memory"),
    (
        "REDIS_POOL_SIZE REDIS_POOL_ON_EMPTY_BEHAVIOR REDIS_PIPELINE_WINDOW REDIS_PIPELINE_LIMIT
         REDIS_CLUSTER_PIPELINE_PARALLELISM",
        "calls share connections and are batched without tuning",
    ),
    (
        "REDIS_STARTUP_INITIAL_INTERVAL REDIS_STARTUP_MAX_INTERVAL REDIS_STARTUP_MAX_ELAPSED_TIME",
        "cupo retries the store at its own pace",
    ),
    (
        "REDIS_PERSECOND_URL REDIS_PERSECOND_TYPE REDIS_PERSECOND_SOCKET_TYPE REDIS_PERSECOND_AUTH REDIS_PERSECOND_TLS
         REDIS_PERSECOND_SENTINEL_AUTH REDIS_PERSECOND_TIMEOUT REDIS_PERSECOND_POOL_SIZE
         REDIS_PERSECOND_POOL_ON_EMPTY_BEHAVIOR REDIS_PERSECOND_PIPELINE_WINDOW REDIS_PERSECOND_PIPELINE_LIMIT
         REDIS_PERSECOND_CLUSTER_PIPELINE_PARALLELISM",
        "one store keeps the counters of every unit",
    ),
    (
        "MEMCACHE_HOST_PORT MEMCACHE_SRV MEMCACHE_SRV_REFRESH MEMCACHE_MAX_IDLE_CONNS MEMCACHE_TLS MEMCACHE_TLS_CACERT
         MEMCACHE_TLS_CLIENT_CERT MEMCACHE_TLS_CLIENT_KEY MEMCACHE_TLS_SKIP_HOSTNAME_VERIFICATION",
        "the store is not memcached",
    ),
    ("SANITIZE_DESCRIPTOR_METRIC_DOTS", "a dot in a value never shifts a Prometheus label"),
];

/// Never translated, and the deployment may notice.
pub(super) const WARNED: &[(&str, &str)] = &[
    ("REDIS_TIMEOUT", "a call waits for the store as long as CUPO_STORE_TIMEOUT says, 10ms by default"),
    ("PROMETHEUS_MAPPER_YAML", "metrics have the names and labels of the reference's default mapping"),
    ("USE_DOG_STATSD_MOGRIFIERS", "names are sent to DogStatsD as they are"),
];

/// Any other name that starts so is misspelt, or belongs to another version of the reference.
const FAMILIES: [&str; 9] =
    ["REDIS_", "MEMCACHE_", "RUNTIME_", "CONFIG_GRPC_", "XDS_", "GRPC_SERVER_", "GRPC_CLIENT_", "LIMIT_", "TRACING_"];

pub(super) fn explain_unused(variables: &mut Variables) {
    for name in variables.unread() {
        let among = |names: &str| names.split_whitespace().any(|known| known == name);
        let reason = |table: &[(&str, &'static str)]| table.iter().find(|(names, _)| among(names)).map(|(_, why)| *why);
        if let Some(why) = reason(HARMLESS) {
            variables.harmless(format!("{name} is not needed: {why}"));
        } else if let Some(why) = reason(WARNED) {
            variables.warn(format!("{name} is not honoured: {why}"));
        } else if among(TRANSLATED) {
            let text = format!("{name} has no effect: its feature is off, or a cupo setting takes its place");
            // Whoever sets one of these believes that a connection is protected.
            if name.contains("TLS") { variables.warn(text) } else { variables.harmless(text) }
        } else if FAMILIES.iter().any(|family| name.starts_with(family)) {
            variables.warn(format!("{} is not a variable that cupo knows", Printable(name.as_bytes())));
        }
    }
}
