//! Every call is answered while the server fails, and exact counting comes back by itself.

use std::cell::Cell;

use cupo::proto::cupo::ReserveRequest;
use cupo::proto::cupo::holds_client::HoldsClient;
use cupo::proto::ratelimit::rate_limit_response::Code;
use futures_util::future::join_all;
use rustix::process::Signal;

use super::replicas::{RULES, admitted_under_load, replica};
use crate::harness::{Client, Cluster, Cupo, Valkey, eventually, request};

const UNREACHABLE: &str = "the store is unreachable";

/// A domain whose calls fail unless the server answered them.
const STRICT: &str = "{domain: strict, on_store_failure: error, descriptors: [{key: k, rate_limit: {window: 36500d, requests_per_unit: 1000000}}]}";

async fn hasty_replica(url: &str, flags: &[&str]) -> Cupo {
    let policy = |name| STRICT.replace("strict", name).replace("error", name).replace("1000000", "1");
    let rules = [RULES, STRICT, &policy("allow"), &policy("deny")].join("\n---\n");
    Cupo::start_with(&rules, &[&["--store", url, "--store-timeout", "300ms", "--threads", "1"], flags].concat()).await
}

/// Waits until the server has counted a call.
async fn until_exact(client: &Client) {
    eventually("counting was exact", async || client.send(request("strict", &["k=probe"])).await.ok()).await;
}

/// Calls go on from before `fault` until it has ended, and each must be admitted.
async fn under_load(client: &Client, fault: impl Future<Output = ()>) {
    let (ended, answered) = (Cell::new(false), Cell::new(0));
    let caller = async |number: u32| {
        while !ended.get() {
            assert_eq!(client.ask("d", &[&format!("wide={number}"), "wide=all"]).await.overall_code(), Code::Ok);
            answered.set(answered.get() + 1);
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    };
    let fault = async {
        eventually("calls were flowing", async || (answered.get() > 50).then_some(())).await;
        fault.await;
        ended.set(true);
    };
    tokio::join!(join_all((0..8).map(caller)), fault);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn each_policy_answers_while_the_server_is_paused() {
    let server = Valkey::start().await;
    let mut replica = hasty_replica(&server.url(), &[]).await;
    let client = replica.client().await;
    replica.run(&["balance", "add", "d", "credit=a", "10"]).ok();
    assert_eq!(client.repeat(2, "d", &["few=a"]).await, "OK*2");
    under_load(&client, async {
        server.program.signal(Signal::STOP);
        replica.program.wait_for_line(UNREACHABLE).await;
        assert_eq!(client.repeat(2, "d", &["few=a"]).await, "OK OVER", "it goes on from the last count it saw");
        assert_eq!(client.repeat(1, "d", &["credit=a"]).await, "OVER");
        assert_eq!(client.repeat(2, "allow", &["k=a"]).await, "OK*2");
        assert_eq!(client.repeat(1, "deny", &["k=a"]).await, "OVER");
        assert_eq!(client.repeat(1, "deny", &["k=a;refund=1"]).await, "OK");
        assert_eq!(client.send(request("strict", &["k=a"])).await.unwrap_err().code(), tonic::Code::Unavailable);
        server.program.signal(Signal::CONT);
        until_exact(&client).await;
    })
    .await;
    replica.program.wait_for_line("reachable again").await;
    assert_eq!(client.remaining("d", "credit=a").await, 10);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_spend_that_timed_out_but_reached_the_server_is_reversed() {
    for gives_up_the_connection in [false, true] {
        let server = Valkey::start().await;
        let mut replica = hasty_replica(&server.url(), &[]).await;
        let client = replica.client().await;
        replica.run(&["balance", "add", "d", "credit=a", "10"]).ok();
        assert_eq!(client.repeat(2, "d", &["credit=a"]).await, "OK*2");
        server.program.signal(Signal::STOP);
        assert_eq!(client.repeat(1, "d", &["credit=a;cost=5"]).await, "OVER");
        if gives_up_the_connection {
            replica.program.wait_for_line(UNREACHABLE).await;
        }
        server.program.signal(Signal::CONT);
        replica.program.wait_for_line("reversed spends").await;
        until_exact(&client).await;
        assert_eq!(client.remaining("d", "credit=a").await, 8);
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_reservation_that_timed_out_but_reached_the_server_leaves_no_charge() {
    let server = Valkey::start().await;
    let mut replica = hasty_replica(&server.url(), &[]).await;
    let client = replica.client().await;
    assert_eq!(client.repeat(2, "strict", &["k=a"]).await, "OK*2");
    server.program.signal(Signal::STOP);
    let descriptors = request("strict", &["k=a;cost=90", "k=new;cost=90"]).descriptors;
    let reserve = ReserveRequest { domain: "strict".into(), descriptors, ..Default::default() };
    assert_eq!(HoldsClient::new(client.0.clone()).reserve(reserve).await.unwrap().into_inner().hold_id, "");
    server.program.signal(Signal::CONT);
    replica.program.wait_for_line("reversed spends").await;
    until_exact(&client).await;
    assert_eq!(client.remaining("strict", "k=a").await, 999_998);
    assert_eq!(client.remaining("strict", "k=new").await, 1_000_000);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_spend_that_never_reached_the_server_is_not_paid_back() {
    let mut server = Valkey::start_with("appendonly yes\nappendfsync always").await;
    let replica = hasty_replica(&server.url(), &[]).await;
    let client = replica.client().await;
    replica.run(&["balance", "add", "d", "credit=a", "10"]).ok();
    assert_eq!(client.repeat(2, "d", &["credit=a"]).await, "OK*2");
    server.program.signal(Signal::STOP);
    assert_eq!(client.repeat(1, "d", &["credit=a;cost=5"]).await, "OVER");
    server.kill().await;
    server.resume().await;
    until_exact(&client).await;
    assert_eq!(client.remaining("d", "credit=a").await, 8);
    assert!(!replica.program.output().contains("appendfsync"), "these settings deserve no warning");
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn replicas_agree_after_the_server_lost_everything_also_one_that_started_meanwhile() {
    let mut server = Valkey::start().await;
    let mut old = hasty_replica(&server.url(), &[]).await;
    old.program.wait_for_line("set appendonly to yes").await;
    old.run(&["plan", "set", "d", "few=a", "pro"]).ok();
    let client = old.client().await;
    under_load(&client, async {
        server.kill().await;
        let new = hasty_replica(&server.url(), &[]).await;
        let new_client = new.client().await;
        assert_eq!(new_client.repeat(4, "d", &["few=b"]).await, "OK*3 OVER");
        server.resume().await;
        until_exact(&client).await;
        until_exact(&new_client).await;
        eventually("the plan was gone", async || (client.remaining("d", "few=a").await == 3).then_some(())).await;
        assert_eq!(client.repeat(2, "d", &["few=a"]).await, "OK*2");
        assert_eq!(new_client.repeat(2, "d", &["few=a"]).await, "OK OVER");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn flushed_scripts_cost_no_call_and_flushed_data_keeps_the_secret() {
    let server = Valkey::start().await;
    let mut replicas = [replica(&server.url()).await];
    let flushes = async {
        for _ in 0..10 {
            server.order("SCRIPT FLUSH");
            server.until("INFO memory", "number_of_cached_scripts:2").await;
        }
    };
    let client = replicas[0].client().await;
    under_load(&client, flushes).await;
    assert!(!replicas[0].program.output().contains(UNREACHABLE));

    let secret = || server.query::<Option<Vec<u8>>>("HGET cupo:meta secret");
    let before = secret().unwrap();
    server.order("FLUSHALL");
    replicas[0].program.wait_for_line("lost its data").await;
    assert_eq!(secret(), Some(before));
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_server_that_turns_read_only_or_full_is_left_until_it_takes_writes() {
    let (server, other) = (Valkey::start().await, Valkey::start().await);
    let mut replica = hasty_replica(&server.url(), &[]).await;
    let client = replica.client().await;
    under_load(&client, async {
        for (fault, cause, cure) in [
            (&format!("REPLICAOF 127.0.0.1 {}", other.port)[..], "ReadOnly", "REPLICAOF NO ONE"),
            ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 0"),
        ] {
            server.order(fault);
            replica.program.wait_for_line(cause).await;
            assert!(client.send(request("strict", &["k=a"])).await.is_err());
            server.order(cure);
            until_exact(&client).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn sentinel_failover_keeps_the_counts_whether_or_not_the_master_died() {
    for dies in [true, false] {
        let mut master = Valkey::start().await;
        let standby = Valkey::start_with(&format!("replicaof 127.0.0.1 {}", master.port)).await;
        standby.until("INFO replication", "master_link_status:up").await;
        let sentinel = Valkey::sentinel(&master, "").await;
        sentinel.until("SENTINEL REPLICAS main", "\"ok\"").await;
        // The first Sentinel named does not run.
        let url =
            format!("redis+sentinel://127.0.0.1:{},127.0.0.1:{}/main", crate::harness::free_port(), sentinel.port);
        let mut replica = hasty_replica(&url, &[]).await;
        let client = replica.client().await;
        assert_eq!(client.repeat(2, "d", &["few=a"]).await, "OK*2");
        standby.until("KEYS cupo:w:*", "cupo").await;
        under_load(&client, async {
            if dies {
                master.kill().await;
            } else {
                eventually("Sentinel agreed", async || sentinel.try_query::<()>("SENTINEL FAILOVER main").ok()).await;
            }
            replica.program.wait_for_line("reachable again").await;
            until_exact(&client).await;
        })
        .await;
        assert!(standby.query::<String>("INFO replication").contains("role:master"));
        let newcomer = hasty_replica(&standby.url(), &[]).await;
        assert_eq!(client.repeat(1, "d", &["few=a"]).await, "OK");
        assert_eq!(newcomer.client().await.repeat(1, "d", &["few=a"]).await, "OVER");
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_slot_that_moves_under_load_loses_no_count() {
    let cluster = Cluster::start().await;
    let url = cluster.url();
    let replicas = join_all([&url[..]; 3].map(replica)).await;
    replicas[0].run(&["balance", "add", "d", "credit=a", "1000"]).ok();
    for (descriptor, pattern) in [("fixed=a", "KEYS *}w:*"), ("credit=a", "KEYS *}balance:*")] {
        let migration = async {
            let find = async || cluster.nodes.iter().flat_map(|node| node.query::<Vec<String>>(pattern)).next();
            cluster.move_slot_of(&eventually("the key existed", find).await).await;
        };
        let descriptors = [descriptor];
        let (admitted, ()) = tokio::join!(admitted_under_load(&replicas, &descriptors), migration);
        assert_eq!(admitted, Vec::from_iter(0..1000), "{descriptor}");
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_cluster_is_used_again_when_its_paused_or_killed_shard_returns() {
    let mut cluster = Cluster::start().await;
    let mut replica = hasty_replica(&cluster.url(), &[]).await;
    let client = replica.client().await;
    let every_shard: Vec<_> = (0..40).map(|number| format!("k={number}")).collect();
    let every_shard = request("strict", &every_shard.iter().map(String::as_str).collect::<Vec<_>>());
    let counted = async || client.send(every_shard.clone()).await.ok();
    under_load(&client, async {
        cluster.nodes[2].program.signal(Signal::STOP);
        assert!(counted().await.is_none());
        replica.program.wait_for_line(UNREACHABLE).await;
        cluster.nodes[2].program.signal(Signal::CONT);
        eventually("every shard counted", &counted).await;

        cluster.nodes[0].kill().await;
        assert!(counted().await.is_none());
        cluster.nodes[0].resume().await;
        eventually("every shard counted", &counted).await;
    })
    .await;
}
