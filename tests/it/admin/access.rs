//! Who may use the admin listener.

use std::fs;

use cupo::net::{self, Address, ClientIdentity};
use cupo::proto::cupo::ListRequest;
use cupo::proto::cupo::admin_client::AdminClient;
use tonic::Code;

use crate::harness::{Ca, Cupo, InProcess, Ran, get, http, runs_alone, text};

const RULES: &str =
    "{domain: d, descriptors: [{key: a, rate_limit: {unit: day, requests_per_unit: 1, plans: {p: 3}}}]}";
const JSON: (&str, &str) = ("content-type", "application/json");

async fn set_plan(server: &InProcess, headers: &[(&str, &str)]) -> u16 {
    let body = r#"{"domain": "d", "subject": "a=1", "plan": "p"}"#;
    http(&server.addresses.admin, "POST /cupo.v1.Admin/SetPlan", headers, body).await.status
}

async fn has_plan(server: &InProcess) -> bool {
    server.client().await.remaining("d", "a=1").await == 3
}

#[tokio::test]
async fn a_missing_or_wrong_token_is_refused() {
    let server = InProcess::start_with(RULES, |settings| settings.admin_token = Some("s3cret".into())).await;
    assert_eq!(set_plan(&server, &[JSON]).await, 401);
    for wrong in ["Bearer s3cre", "Bearer s3cretx", "Bearer S3CRET", "Bearer ", "Basic s3cret", "s3cret"] {
        assert_eq!(set_plan(&server, &[JSON, ("authorization", wrong)]).await, 401, "{wrong}");
    }
    let mut grpc = AdminClient::new(net::connect(&server.addresses.admin, None).await.unwrap());
    assert_eq!(grpc.export(ListRequest::default()).await.unwrap_err().code(), Code::Unauthenticated);
    let token = ("authorization", "bearer s3cret");
    assert_eq!(set_plan(&server, &[JSON, token, ("origin", "https://other.example")]).await, 403);
    assert!(!has_plan(&server).await);
    assert_eq!(set_plan(&server, &[JSON, token, ("host", "cupo.example")]).await, 200);
    assert!(has_plan(&server).await);
}

#[tokio::test]
async fn a_page_in_the_operators_browser_cannot_drive_it() {
    let server = InProcess::start(RULES).await;
    let own = format!("http://{}", server.addresses.admin);
    let rebound = [JSON, ("host", "other.example:6070"), ("origin", "http://other.example:6070")];
    for (headers, status) in [
        (&[JSON, ("origin", "https://other.example")][..], 403),
        (&[JSON, ("origin", "http://127.0.0.1:1")], 403),
        (&[JSON, ("origin", "null")], 403),
        (&rebound, 403),
        (&[JSON, ("host", "localhost.other.example")], 403),
        (&[("content-type", "text/plain; application/json")], 415),
        (&[("content-type", "application/x-www-form-urlencoded")], 415),
        (&[], 415),
    ] {
        assert_eq!(set_plan(&server, headers).await, status, "{headers:?}");
    }
    let admin = &server.addresses.admin;
    let asked = http(admin, "OPTIONS /cupo.v1.Admin/SetPlan", &[("origin", "https://other.example")], "").await;
    assert_eq!((asked.status, asked.header("access-control-allow-origin")), (403, None));
    let grpc = [("content-type", "application/grpc"), ("host", "other.example")];
    assert_eq!(http(admin, "POST /cupo.v1.Admin/Export", &grpc, "").await.header("grpc-status"), Some("7"));
    assert_eq!(get(admin, "/cupo.v1.Admin/Export").await.status, 404);
    assert!(!has_plan(&server).await);

    assert_eq!(set_plan(&server, &[("content-type", "Application/JSON; charset=utf-8"), ("origin", &own)]).await, 200);
    for host in ["localhost:6070", "[::1]:6070"] {
        assert_eq!(set_plan(&server, &[JSON, ("host", host)]).await, 200);
    }
}

#[tokio::test]
async fn the_gateways_ports_do_not_serve_it() {
    let server = InProcess::start(RULES).await;
    let mut grpc = AdminClient::new(server.client().await.0);
    assert_eq!(grpc.export(ListRequest::default()).await.unwrap_err().code(), Code::Unimplemented);
    assert_eq!(http(&server.addresses.http, "POST /cupo.v1.Admin/Export", &[JSON], "{}").await.status, 404);
}

#[test]
fn off_loopback_it_refuses_to_start_without_a_token() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules.yaml"), RULES).unwrap();
    fs::write(folder.path().join("blank"), " \n").unwrap();
    for (flags, cause) in [
        (&[][..], "needs a token"),
        (&["--admin-token-file", "blank"], "the admin token is empty"),
        (&["--admin-token-file", "absent"], "cannot read the admin token from absent"),
    ] {
        let ran = Ran::of(Cupo::command(folder.path()).args(["--admin", "0.0.0.0:0"]).args(flags));
        assert!(ran.code == 1 && ran.err.contains(cause), "{ran:?}");
    }
}

#[tokio::test]
async fn commands_send_the_token_from_a_file_as_an_editor_saves_it() {
    let cupo = Cupo::start_with(RULES, &["--admin-token", "s3cret", "--admin", "unix:admin.sock"]).await;
    fs::write(cupo.path("token"), "\u{FEFF}s3cret\r\n").unwrap();
    let refused = cupo.run(&["plan", "list"]);
    assert!(refused.code == 1 && refused.err.contains("--admin-token-file"), "{refused:?}");
    assert!(cupo.run(&["plan", "list", "--admin-token", "other"]).err.contains("token is wrong"));
    cupo.run(&["plan", "set", "d", "a=1", "p", "--admin-token-file", "token"]).ok();
    assert!(!cupo.program.output().contains("s3cret"));
}

/// Commands get in with the right certificate, and are told what is wrong with any other.
async fn admits_only_its_own_clients(listener: &str) {
    let (ca, stranger) = (Ca::new(), Ca::new());
    let (server, trusted) = (ca.server_files(), ca.path());
    let flags = [
        ["--admin", listener],
        ["--admin-tls-cert", text(&server.cert)],
        ["--admin-tls-key", text(&server.key)],
        ["--admin-tls-client-ca", text(&trusted)],
        ["--admin-tls-client-name", "operator.test"],
    ];
    let cupo = Cupo::start_with(RULES, flags.as_flattened()).await;
    let Address::Tcp { port, .. } = cupo.addresses.admin else { unreachable!() };
    let address = format!("127.0.0.1:{port}");
    let set_plan = |identity: Option<ClientIdentity>| {
        let mut args = vec!["plan", "set", "d", "a=1", "p", "--admin", &address];
        args.extend(["--tls-ca", text(&trusted), "--tls-server-name", "cupo.test"]);
        args.extend(identity.iter().flat_map(|own| ["--tls-cert", text(&own.cert), "--tls-key", text(&own.key)]));
        cupo.run(&args)
    };
    for (identity, cause) in [
        (None, "needs a client certificate"),
        (Some(stranger.issue("operator.test")), "refuses the client certificate"),
        (Some(ca.issue("other.test")), "refuses the client certificate"),
    ] {
        let ran = set_plan(identity);
        assert!(ran.code == 1 && ran.err.contains(cause), "{ran:?}");
    }
    let plain = cupo.run(&["plan", "set", "d", "a=1", "p", "--admin", &address]);
    assert!(plain.code == 1 && plain.err.contains("--tls"), "{plain:?}");
    assert_eq!(cupo.client().await.remaining("d", "a=1").await, 1);

    set_plan(Some(ca.issue("operator.test"))).ok();
    assert_eq!(cupo.client().await.remaining("d", "a=1").await, 3);
    let log = cupo.program.output();
    assert!(log.contains("with a certificate"), "{log}");
}

#[tokio::test]
async fn commands_name_a_missing_or_refused_certificate() {
    admits_only_its_own_clients("127.0.0.1:0").await;
}

/// It runs in a network namespace whose only interface is loopback, so that no other machine can reach the listener.
#[tokio::test]
#[ignore = "needs unshare and ip, on Linux"]
async fn off_loopback_client_certificates_stand_in_for_the_token() {
    let isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"];
    if runs_alone("admin::access::off_loopback_client_certificates_stand_in_for_the_token", &isolated) {
        admits_only_its_own_clients("0.0.0.0:0").await;
    }
}
