//! The status page, in a real browser.

use cupo::clock::SECOND;
use serde_json::json;

use crate::harness::{Browser, InProcess, get};

const RULES: &str = "
domain: api
keys: {tenant: {show: true}}
descriptors:
  - {key: tenant, rate_limit: {name: per-tenant, unit: hour, requests_per_unit: 3}}
  - {key: api_key, rate_limit: {name: '<i>per-key</i>', unit: hour, requests_per_unit: 100}}
";
const TAB: &str = Browser::TAB;
const ENTER: &str = Browser::ENTER;

async fn open(server: &InProcess) -> Browser {
    let browser = Browser::start().await;
    browser.open(&format!("http://{}/", server.addresses.admin)).await;
    browser
}

async fn tab_to(browser: &Browser, selector: &str) {
    for _ in 0..20 {
        browser.press(&[TAB]).await;
        if browser.evaluate(&format!("document.activeElement.matches({selector:?})")).await == true {
            return;
        }
    }
    panic!("the Tab key does not reach {selector}");
}

#[tokio::test]
async fn the_page_needs_no_token_and_may_load_only_its_own_files() {
    let server = InProcess::start_with(RULES, |settings| settings.admin_token = Some("letmein".into())).await;
    let page = get(&server.addresses.admin, "/").await;
    let policy = page.header("content-security-policy").unwrap();
    assert!(page.status == 200 && policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));
    assert!(!page.body.contains("://") && !page.body.contains("per-tenant"));
    assert_eq!(get(&server.addresses.admin, "/mod.rs").await.status, 404);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_signs_in_sees_traffic_and_overrides_a_limit_by_keyboard() {
    let server = InProcess::start_with(RULES, |settings| settings.admin_token = Some("letmein".into())).await;
    let (browser, client) = (open(&server).await, server.client().await);
    browser.wait_for("#sign-in", "needs its admin token").await;
    browser.press(&["wrong", ENTER]).await;
    browser.wait_for("#sign-in-error", "the admin token is wrong").await;
    browser.press(&["letmein", ENTER]).await;
    browser.wait_for("#store", "healthy").await;

    assert_eq!(client.repeat(10, "api", &["tenant=acme"]).await, "OK*3 OVER*7");
    server.clock.advance(SECOND);
    browser.wait_for("#rules", "per-tenant api 3 per hour 2 1.4 0 10 7").await;
    browser.wait_for("#most-refused", "tenant=acme api · per-tenant 7").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('#chart polyline').length").await, 2);

    tab_to(&browser, "#heaviest button").await;
    // The focus stays on this client while another overtakes it.
    client.repeat(20, "api", &["tenant=other"]).await;
    browser.wait_for("#heaviest tr", "tenant=other").await;
    browser.press(&[ENTER]).await;
    browser.wait_for("#usage", "rule file 3 0").await;
    tab_to(&browser, "#limit").await;
    browser.press(&["5", ENTER]).await;
    browser.wait_for("#usage", "override until").await;
    assert_eq!(client.repeat(3, "api", &["tenant=acme"]).await, "OK*2 OVER");

    browser.click("#remove").await;
    browser.wait_for("#outcome", "Override removed").await;
    browser.click("#reset").await;
    browser.post("/alert/accept", json!({})).await;
    browser.wait_for("#outcome", "Counters reset").await;
    assert_eq!(client.repeat(4, "api", &["tenant=acme"]).await, "OK*3 OVER");

    drop(server);
    browser.wait_for("#offline", "No status from the server").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn callers_text_stays_text_and_secrets_stay_masked_in_light_and_dark() {
    let server = InProcess::start(RULES).await;
    let (browser, client) = (open(&server).await, server.client().await);
    let markup = "<img src=x onerror=alert(1)><script>alert(2)</script>";
    client.repeat(4, "api", &[&format!("tenant={markup}\x1b[2J")]).await;
    client.ask("api", &["api_key=sk-secret"]).await;
    client.ask(markup, &["<u>key</u>=sk-secret"]).await;

    browser.wait_for("#unmatched", &format!("{markup}unknown domain")).await;
    browser.wait_for("#rules", "<i>per-key</i>").await;
    browser.click("#most-refused button").await;
    browser.wait_for("#outcome", &format!(r"Limits of tenant={markup}\x1B[2J")).await;
    browser.wait_for("#usage", "over the limit").await;
    browser.click("#heaviest tr:last-child button").await;
    browser.wait_for("#outcome", "That value is masked").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main :is(img, script, i, u)').length").await, 0);
    assert_eq!(browser.evaluate("document.documentElement.outerHTML.includes('sk-secret')").await, false);
    browser.press(&["sk-secret", ENTER]).await;
    browser.wait_for("#usage", "rule file 1 99").await;

    for (scheme, background) in [("light", "rgb(244, 245, 247)"), ("dark", "rgb(15, 18, 23)")] {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.post("/goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": params})).await;
        assert_eq!(browser.evaluate("getComputedStyle(document.body).backgroundColor").await, background);
    }
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})).await, json!([]), "errors or blocked loads");
}
