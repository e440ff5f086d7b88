//! Balances: top-ups, spends and idempotency, through crashes and a failing disk.

use std::cell::Cell;
use std::time::Duration;

use cupo::clock::DAY;
use cupo::net;
use cupo::proto::cupo::AddCreditRequest;
use cupo::proto::cupo::admin_client::AdminClient;
use cupo::proto::ratelimit::rate_limit_response::Code;
use futures_util::future::{join, join_all, join3};
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{Cupo, InProcess, admin, admin_ok, request, run};

const RULES: &str = "
domain: d
descriptors:
  - {key: account, rate_limit: {algorithm: balance, window: 36500d, requests_per_unit: 5, idempotent: true}}
  - {key: wallet, rate_limit: {name: credit, algorithm: balance}}
  - {key: hit, rate_limit: {unit: day, requests_per_unit: 1, plans: {pro: 2}}}
";

async fn credit(cupo: &Cupo, descriptor: &str) -> u64 {
    let balance = admin_ok(&cupo.addresses, "GetBalance", json!({"domain": "d", "descriptor": descriptor})).await;
    balance["credit"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn credit_is_spent_once_after_the_allowance_and_survives_a_crash() {
    let mut cupo = Cupo::start(RULES).await;
    let add = ["balance", "add", "d", "account=a", "10", "--idempotency-key", "payment-1"];
    assert!(cupo.run(&add).ok().starts_with("added 10"));
    let spend = ["account=a;cost=8", "cupo.idempotency_key=x"];
    assert_eq!(cupo.client().await.repeat(3, "d", &spend).await, "OK*3");

    cupo.restart(Signal::KILL).await;
    let client = cupo.client().await;
    assert!(cupo.run(&add).ok().starts_with("this key had already added 10"));
    assert_eq!(client.repeat(1, "d", &spend).await, "OK");
    let shown = cupo.run(&["balance", "show", "d", "account=a"]).ok();
    assert!(shown.lines().nth(1).unwrap().starts_with("7              0 of 5"), "{shown}");
    assert_eq!(client.repeat(1, "d", &["account=a;cost=8"]).await, "OVER");
    assert_eq!(client.repeat(8, "d", &["account=a"]).await, "OK*7 OVER");
}

#[tokio::test]
async fn a_balance_that_refused_a_cost_refuses_cost_0_until_a_top_up_or_reset() {
    let server = InProcess::start(RULES).await;
    let (client, call) = (server.client().await, async |method, body| admin_ok(&server.addresses, method, body).await);
    let exhaust = async || {
        assert_eq!(client.repeat(1, "d", &["account=a;cost=0"]).await, "OK");
        assert_eq!(client.repeat(1, "d", &["account=a;cost=500"]).await, "OVER");
        assert_eq!(client.repeat(1, "d", &["account=a;cost=0"]).await, "OVER");
    };
    exhaust().await;
    call("AddCredit", json!({"domain": "d", "descriptor": "account=a", "amount": 10})).await;
    assert_eq!(client.repeat(1, "d", &["account=a;cost=7"]).await, "OK");
    exhaust().await;
    let balance = &call("Reset", json!({"domain": "d", "descriptor": "account=a"})).await["limits"][0]["balance"];
    assert_eq!([&balance["credit"], &balance["allowanceRemaining"]], ["8", "5"]);
    exhaust().await;
}

#[tokio::test]
async fn a_payments_key_credits_once_for_30_days() {
    let server = InProcess::start(RULES).await;
    let add = async |descriptor: &str, amount: u64, key: &str| {
        let body = json!({"domain": "d", "descriptor": descriptor, "amount": amount, "idempotencyKey": key});
        let answer = admin(&server.addresses, "AddCredit", body).await;
        answer.json()["balance"]["credit"].as_str().map_or(answer.status.to_string(), |credit| format!("has {credit}"))
    };
    assert_eq!(join_all((0..8).map(|_| add("wallet=a", 10, "p1"))).await, ["has 10"; 8]);
    assert_eq!(add("wallet=a", 11, "p1").await, "409");
    assert_eq!(add("wallet=b", 3, "p1").await, "has 3");
    assert_eq!([add("wallet=b", 1, "").await, add("wallet=b", 1, "").await], ["has 4", "has 5"]);
    assert_eq!([add("wallet=b", u64::MAX, "p2").await, add("wallet=b", 1, "p2").await], ["400", "has 6"]);
    server.clock.advance(30 * DAY - 1);
    assert_eq!(add("wallet=a", 10, "p1").await, "has 10");
    server.clock.advance(1);
    assert_eq!(add("wallet=a", 10, "p1").await, "has 20");
}

#[tokio::test]
async fn the_command_credits_once_when_an_answer_is_lost() {
    let mut cupo = Cupo::start(RULES).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, server) = (relay.local_addr().unwrap().to_string(), cupo.addresses.admin.to_string());
    let command =
        tokio::task::spawn_blocking(move || run(&["balance", "add", "d", "wallet=a", "10", "--admin", &address]));
    let connect = async || (relay.accept().await.unwrap().0, TcpStream::connect(&server).await.unwrap());

    let (mut from, mut to) = connect().await;
    let one_way = async {
        let mut bytes = [0; 4096];
        loop {
            let count = from.read(&mut bytes).await.unwrap();
            to.write_all(&bytes[..count]).await.unwrap();
        }
    };
    tokio::select! {
        () = one_way => {}
        _ = cupo.program.wait_for_line("top-up") => {}
    }
    drop((from, to));
    let (mut from, mut to) = connect().await;
    _ = tokio::io::copy_bidirectional(&mut from, &mut to).await;
    assert!(command.await.unwrap().ok().starts_with("added 10"));
    assert_eq!(credit(&cupo, "wallet=a").await, 10);
}

/// Spends outrun the top-ups, so the balance keeps meeting zero. `KILL_ROUNDS=200` makes it a long test.
#[tokio::test]
async fn parallel_spends_and_top_ups_add_up_through_repeated_kill_9() {
    const SPENDERS: u64 = 16;
    const AMOUNT: u64 = 3;
    let rounds = std::env::var("KILL_ROUNDS").map_or(6, |rounds| rounds.parse().unwrap());
    let (mut cupo, mut random) = (Cupo::start(RULES).await, fastrand::Rng::with_seed(4));
    let (payments, refusals) = (Cell::new(0), Cell::new(0));
    let payment = |number: u64| AddCreditRequest {
        domain: "d".into(),
        descriptor: "wallet=a".into(),
        amount: AMOUNT,
        idempotency_key: number.to_string(),
    };
    let mut spent = 0;
    for round in 0..rounds {
        let (client, billing) = (cupo.client().await, net::connect(&cupo.addresses.admin, None).await.unwrap());
        let spend = async |_| {
            let mut admitted = 0;
            while let Ok(response) = client.send(request("d", &["wallet=a"])).await {
                admitted += u64::from(response.overall_code() == Code::Ok);
                refusals.update(|count| count + u64::from(response.overall_code() != Code::Ok));
            }
            admitted
        };
        let pay_until_unanswered = async |_| loop {
            let number = payments.replace(payments.get() + 1);
            if AdminClient::new(billing.clone()).add_credit(payment(number)).await.is_err() {
                break number;
            }
        };
        let kill = async {
            tokio::time::sleep(Duration::from_millis(random.u64(50..500))).await;
            cupo.stop(Signal::KILL).await;
        };
        let (spends, unanswered, ()) =
            join3(join_all((0..SPENDERS).map(spend)), join_all((0..3).map(pay_until_unanswered)), kill).await;

        cupo.resume().await;
        let mut billing = AdminClient::new(net::connect(&cupo.addresses.admin, None).await.unwrap());
        for number in unanswered {
            billing.add_credit(payment(number)).await.unwrap();
        }
        // Each spender's last call may have been saved and not answered.
        let answered = spent + spends.iter().sum::<u64>();
        spent = (payments.get() * AMOUNT).checked_sub(credit(&cupo, "wallet=a").await).expect("no credit is made up");
        assert!((answered..=answered + SPENDERS).contains(&spent), "round {round}: {spent} gone, {answered} admitted");
    }
    assert!(spent > 0 && refusals.get() > 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn with_a_failing_disk_nothing_is_acknowledged_that_is_not_kept() {
    let mut cupo = Cupo::start(RULES).await;
    let (client, addresses) = (cupo.client().await, cupo.addresses.clone());
    cupo.run(&["balance", "add", "d", "wallet=a", "1000000"]).ok();
    let many: Vec<_> = (0..1000).map(|number| format!("hit={number}")).collect();
    let top_up =
        |key: u64| json!({"domain": "d", "descriptor": "wallet=a", "amount": 1000, "idempotencyKey": key.to_string()});

    cupo.fill_disk(true);
    // Their 28 kB keep a fresh copy from fitting.
    client.ask("d", &many.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let (mut spends, mut top_ups) = (0, 0);
    let spend = async {
        while client.repeat(1, "d", &["wallet=a"]).await == "OK" {
            spends += 1;
        }
    };
    let pay = async {
        while admin(&addresses, "AddCredit", top_up(top_ups)).await.status == 200 {
            top_ups += 1;
        }
    };
    join(spend, pay).await;
    assert_eq!(client.repeat(3, "d", &["wallet=a"]).await, "OVER*3");
    for (method, body) in [
        ("AddCredit", top_up(top_ups)),
        ("SetPlan", json!({"domain": "d", "subject": "hit=1", "plan": "pro"})),
        ("Reset", json!({"domain": "d", "descriptor": "hit=1"})),
    ] {
        assert_eq!(admin(&addresses, method, body).await.status, 503, "{method}");
    }
    assert_eq!(client.repeat(1, "d", &["hit=1"]).await, "OVER");
    let expected = 1_000_000 + top_ups * 1000 - spends;
    assert_eq!(credit(&cupo, "wallet=a").await, expected);

    cupo.fill_disk(false);
    cupo.program.wait_for_line("saving works again").await;
    assert_eq!(admin_ok(&addresses, "AddCredit", top_up(top_ups)).await["repeated"], false);
    cupo.restart(Signal::KILL).await;
    assert_eq!(credit(&cupo, "wallet=a").await, expected + 1000);
}
