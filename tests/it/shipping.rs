//! The command lines under deploy/, run against the real binary with their paths and ports moved.

use std::fs;
use std::path::Path;
use std::process::Command;

use cupo::server::Addresses;

use crate::harness::{BINARY, Client, Cupo, Program, Ran, Valkey, eventually, get, repo_file};

/// Writes the ConfigMap's rule file where the manifest mounts it.
fn mount_rules(root: &Path, manifest: &str) {
    let lines = manifest.lines().skip_while(|line| *line != "  edge.yaml: |").skip(1);
    let rules: Vec<_> = lines.map_while(|line| line.strip_prefix("    ")).collect();
    fs::create_dir_all(root.join("etc/cupo/rules")).unwrap();
    fs::write(root.join("etc/cupo/rules/edge.yaml"), rules.join("\n")).unwrap();
}

fn container_flags(manifest: &str) -> impl Iterator<Item = &str> {
    manifest.lines().filter_map(|line| line.trim().strip_prefix("- ")).filter(|item| item.starts_with("--"))
}

async fn serve<'a>(root: &Path, flags: impl Iterator<Item = &'a str>) -> (Program, Addresses) {
    let flags = flags.map(|flag| match flag.split_once("=:") {
        Some((listener, _)) => format!("{listener}=127.0.0.1:0"),
        None => flag.replace("=/", "="),
    });
    Cupo::spawn(Cupo::command(root).args(flags)).await
}

async fn remaining(addresses: &Addresses, client: &str) -> u32 {
    let reply = Client::connect(&addresses.grpc).await.ask("edge", &[&format!("remote_address={client}")]).await;
    reply.statuses[0].limit_remaining
}

#[tokio::test]
async fn the_single_pod_serves_from_its_volume() {
    let (root, manifest) = (tempfile::tempdir().unwrap(), repo_file("deploy/kubernetes/single.yaml"));
    mount_rules(root.path(), &manifest);
    fs::create_dir_all(root.path().join("var/lib/cupo/lost+found")).unwrap();
    let (_program, addresses) = serve(root.path(), container_flags(&manifest)).await;
    assert_eq!(get(&addresses.http, "/healthcheck").await.status, 200);
    assert_eq!(remaining(&addresses, "a").await, 599);
    assert!(root.path().join("var/lib/cupo/data/manifest").exists());
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn replicas_share_their_counts_and_write_no_file() {
    let (root, valkey) = (tempfile::tempdir().unwrap(), Valkey::start_with("requirepass open").await);
    let manifest = repo_file("deploy/kubernetes/replicas.yaml").replace("redis://cupo-valkey:6379", &valkey.url());
    mount_rules(root.path(), &manifest);
    fs::create_dir(root.path().join("etc/cupo/valkey")).unwrap();
    fs::write(root.path().join("etc/cupo/valkey/password"), "open").unwrap();
    let one = serve(root.path(), container_flags(&manifest)).await;
    let other = serve(root.path(), container_flags(&manifest)).await;
    // A call that a busy machine holds up is counted by its replica alone.
    let shared = async || {
        let client = fastrand::u64(..).to_string();
        ([remaining(&one.1, &client).await, remaining(&other.1, &client).await] == [599, 598]).then_some(())
    };
    eventually("both counted together", shared).await;
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn the_unit_s_commands_start_and_check() {
    let (root, unit) = (tempfile::tempdir().unwrap(), repo_file("deploy/systemd/cupo.service"));
    mount_rules(root.path(), &repo_file("deploy/kubernetes/single.yaml"));
    let after = |prefix: &str| unit.lines().find_map(|line| line.strip_prefix(prefix)).unwrap();
    let (_program, addresses) = serve(root.path(), after("ExecStart=/usr/local/bin/cupo serve ").split(' ')).await;
    assert_eq!(remaining(&addresses, "a").await, 599);
    let check = after("ExecReload=/usr/local/bin/cupo ").replace(" /", " ");
    assert!(Ran::of(Command::new(BINARY).args(check.split(' ')).current_dir(root.path())).ok().starts_with("ok"));
}
