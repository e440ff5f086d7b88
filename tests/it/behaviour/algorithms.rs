//! The algorithms as a caller meets them.

use cupo::clock::{HOUR, MINUTE, SECOND};

use super::{Backend, Stage, on_every_store};

on_every_store!(
    several_limits_are_charged_together_and_the_tightest_shows,
    a_sliding_window_allows_no_double_burst,
    a_bucket_refills_while_it_refuses,
    a_slot_comes_back_by_its_own_refund_or_its_lease,
    releasing_a_slot_refunds_no_window,
    a_clock_set_back_locks_nobody_out_and_erases_no_long_count,
);

async fn limited(backend: Backend, limits: &str) -> Stage {
    Stage::new(backend, &format!("descriptors: [{{key: k, rate_limits: [{limits}]}}]")).await
}

async fn several_limits_are_charged_together_and_the_tightest_shows(backend: Backend) {
    let stage = limited(backend, "{unit: second, requests_per_unit: 3}, {unit: hour, requests_per_unit: 5}").await;
    stage.expect(&["k=a"], "OK*3 OVER*4").await;
    assert_eq!(stage.ask(&["k=a"]).await.statuses(), ["OVER 0/3"]);
    stage.wait(SECOND);
    assert_eq!(stage.ask(&["k=a"]).await.statuses(), ["OK 1/5"]);
    let both_over = stage.ask(&["k=a;cost=3"]).await;
    assert_eq!((both_over.statuses(), both_over.retry_after()), (vec!["OVER 0/5".into()], Some(3599)));
}

async fn a_sliding_window_allows_no_double_burst(backend: Backend) {
    let stage = limited(backend, "{algorithm: sliding_window, unit: minute, requests_per_unit: 10}").await;
    stage.wait(59 * SECOND);
    stage.expect(&["k=a"], "OK*10 OVER").await;
    stage.wait(SECOND);
    assert_eq!(stage.ask(&["k=a"]).await.retry_after(), Some(59));
    stage.wait(59 * SECOND);
    stage.expect(&["k=a"], "OK*10 OVER").await;
}

async fn a_bucket_refills_while_it_refuses(backend: Backend) {
    let stage = limited(backend, "{algorithm: token_bucket, unit: second, requests_per_unit: 1, burst: 3}").await;
    for expected in ["OK*3 OVER", "OVER*5", "OK OVER"] {
        stage.expect(&["k=a"], expected).await;
        stage.wait(600);
    }
}

async fn a_slot_comes_back_by_its_own_refund_or_its_lease(backend: Backend) {
    let stage = limited(backend, "{algorithm: concurrency, max_in_flight: 2, lease: 2s}").await;
    for (id, expected) in [("r0", "OK"), ("r1", "OK"), ("r2", "OVER")] {
        stage.expect(&["k=a;cost=7", &format!("cupo.request_id={id}")], expected).await;
    }
    stage.expect(&["k=a;refund=1", "cupo.request_id=r2"], "OK").await;
    stage.expect(&["k=a;refund=1"], "OK").await;
    stage.expect(&["k=a"], "OVER").await;
    stage.expect(&["k=a;refund=1", "cupo.request_id=r0"], "OK*2").await;
    stage.expect(&["k=a"], "OK OVER").await;
    stage.wait(2 * SECOND);
    stage.expect(&["k=a"], "OK*2 OVER").await;
}

async fn releasing_a_slot_refunds_no_window(backend: Backend) {
    let stage =
        limited(backend, "{algorithm: concurrency, max_in_flight: 1}, {unit: hour, requests_per_unit: 2}").await;
    for expected in ["OK", "OK", "OVER"] {
        stage.expect(&["k=a", "cupo.request_id=r"], expected).await;
        stage.expect(&["k=a;refund=1", "cupo.request_id=r"], "OK").await;
    }
}

async fn a_clock_set_back_locks_nobody_out_and_erases_no_long_count(backend: Backend) {
    let stage = limited(backend, "{unit: minute, requests_per_unit: 2}, {unit: day, requests_per_unit: 5}").await;
    stage.expect(&["k=a"], "OK*2 OVER").await;
    stage.server.clock.set(stage.server.clock.now() - HOUR);
    assert_eq!(stage.ask(&["k=a"]).await.retry_after(), Some(60));
    stage.wait(MINUTE);
    stage.expect(&["k=a"], "OK*2 OVER").await;
    stage.wait(2 * HOUR);
    stage.expect(&["k=a"], "OK OVER").await;
}
