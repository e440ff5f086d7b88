use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::HeaderName;

use super::*;
use crate::descriptor::Printable;
use crate::rules::{Request, RuleSet};

const COMMON: &str = r#"192.0.2.1 - - [14/Nov/2023:23:13:20 +0100] "GET /a?b HTTP/1.1" 200 5"#;
const COMMON_READ: &str = "1700000000000 192.0.2.1 GET /a?b";

fn read_with<T>(source: impl Read, view: impl Fn(LoggedRequest<'_>) -> T) -> Vec<Result<T, UnreadableLine>> {
    let mut log = AccessLog::open(source).unwrap();
    std::iter::from_fn(|| Some(log.next_request().unwrap()?.map(&view))).collect()
}

/// The time, peer, method and path, then those of a few headers that are present.
fn summary(request: LoggedRequest<'_>) -> String {
    let peer = request.peer().map_or("none".into(), |peer| peer.to_string());
    let mut text = format!("{} {peer} {} {}", request.time, Printable(request.method()), Printable(request.path()));
    for name in ["user-agent", "x-forwarded-for", "x-api-key", "host"] {
        for value in request.header(&HeaderName::from_static(name)) {
            text += &format!("|{name}: {}", Printable(value));
        }
    }
    text
}

fn read(source: impl Read) -> Vec<Result<String, UnreadableLine>> {
    read_with(source, summary)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

const SAMPLES: [(&str, &str); 11] = [
    (COMMON, COMMON_READ),
    (
        r#"2001:db8::1 - a [b] c [14/Nov/2023:22:13:21 +0000] "PUT /a b\x22\xFF HTTP/2.0" 200 5 "-" "x\x5Cy" "10.0.0.1""#,
        r#"1700000001000 2001:db8::1 PUT /a b"\xFF|user-agent: x\y|x-forwarded-for: 10.0.0.1"#,
    ),
    (
        r#"example.com:443 192.0.2.1 - "" [14/Nov/2023:15:13:20 -0700] "GET /" 200 - "-" "say \"hi\" \\" 7 "other""#,
        r#"1700000000000 192.0.2.1 GET /|user-agent: say "hi" \"#,
    ),
    (r#"host.example - - [2023-11-14T22:13:20+00:00] "GET / HTTP/1.0" 200 5"#, "1700000000000 none GET /"),
    (
        r#"[2023-11-14T22:13:20.123Z] "POST /v1?q="1" HTTP/1.1" 429 RL 0 0 1 - "192.0.2.1" "a "b" 1" "id" "api" "-""#,
        r#"1700000000123 none POST /v1?q="1"|user-agent: a "b" 1|x-forwarded-for: 192.0.2.1|host: api"#,
    ),
    (
        r#"[2023-11-14T22:13:20.123Z] "GET / HTTP/2" 200 - via_upstream - "-" 0 5 4 4 "-" "curl" "id" "api" "10.0.0.2:80" inbound|80|| 10.0.0.3:1 10.0.0.2:80 192.0.2.1:4000 - default"#,
        "1700000000123 192.0.2.1 GET /|user-agent: curl|host: api",
    ),
    (
        r#"{"time_local":"14/Nov/2023:22:13:20 +0000","msec":"1700000000.123","remote_addr":"192.0.2.1","uri":"/index","request":"GET /\u0061 HTTP/1.1","status":200,"http_x_api_key":"k","http_user_agent":""}"#,
        "1700000000123 192.0.2.1 GET /a|x-api-key: k",
    ),
    (
        r#"{"start_time":"2023-11-14T22:13:20.5Z","method":"GET","path":"/a","x_forwarded_for":null,"authority":"api","downstream_remote_address":"[::1]:9"}"#,
        "1700000000500 ::1 GET /a|host: api",
    ),
    (
        r#"{"ts":1700000000.2509,"request":{"remote_ip":"10.0.0.1","client_ip":"192.0.2.1","method":"GET","uri":"/a","headers":{"X-Api-Key":["k","l"],"Msec":["1"],"Method":["PUT"]},"tls":{"resumed":false}},"resp_headers":{"Host":["no"]}}"#,
        "1700000000250 192.0.2.1 GET /a|x-api-key: k|x-api-key: l",
    ),
    (
        r#"{"ClientAddr":"10.0.0.1:9","ClientHost":"198.51.100.1, 192.0.2.1","RequestMethod":"GET","RequestPath":"/a","StartUTC":"2023-11-14T22:13:20.000000001Z","request_Method":"PUT","request_X-Api-Key":"k","time":"2023-11-14T22:13:29Z"}"#,
        "1700000000000 192.0.2.1 GET /a|x-api-key: k",
    ),
    (r#"{"timestamp":1700000000123,"method":"GET","path":"/"}"#, "1700000000123 none GET /"),
];

#[test]
fn each_format_is_read_also_in_one_mixed_log() {
    let log = SAMPLES.map(|(line, _)| line).join("\n");
    assert_eq!(read(log.as_bytes()), SAMPLES.map(|(_, expected)| Ok(expected.to_owned())));
}

#[test]
fn an_unreadable_line_gives_its_number_and_reason_and_reading_goes_on() {
    for (line, reason) in [
        ("hello".into(), Reason::UnknownFormat),
        (COMMON[..50].into(), Reason::UnknownFormat),
        (COMMON.replace("14/Nov", "31/Nov"), Reason::BadTime),
        (COMMON.replace("23:13", "24:13"), Reason::BadTime),
        (COMMON.replace("2023", "1969"), Reason::BadTime),
        (COMMON.replace("GET /a?b HTTP/1.1", "-"), Reason::NoRequest),
        (COMMON.replace("GET", r"\x16\x03"), Reason::NoRequest),
        (r#"{"a":1"#.into(), Reason::BadJson { column: 6 }),
        (r#"{"method":"GET","path":"/"}"#.into(), Reason::NoTime),
        (r#"{"time":"2023-11-14 22:13:20"}"#.into(), Reason::BadTime),
        (r#"{"ts":1700000000,"msg":"started"}"#.into(), Reason::NoRequest),
        ("x".repeat(LONGEST_LINE + 1), Reason::TooLong),
        ("x".repeat(5 * LONGEST_LINE), Reason::TooLong),
    ] {
        let unreadable = |line| Err(UnreadableLine { line, reason });
        let log = format!("\n{line}\n{COMMON}\n{line}");
        assert_eq!(read(log.as_bytes()), [unreadable(2), Ok(COMMON_READ.into()), unreadable(4)]);
    }
}

/// Hands over a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(self.1 as u64).read(buffer)
    }
}

#[test]
fn each_kind_of_line_end_counts_as_one() {
    for (end, step) in ["\n", "\r\n", "\r"].into_iter().flat_map(|end| [(end, 1), (end, 4096)]) {
        let text = [COMMON, "", "nonsense", COMMON].join(end);
        let mut log = AccessLog::open(Trickle(text.as_bytes(), step)).unwrap();
        let lines = std::iter::from_fn(|| Some(log.next_request().unwrap()?.map(|it| it.line).map_err(|it| it.line)));
        assert_eq!(lines.collect::<Vec<_>>(), [Ok(1), Err(3), Ok(4)], "{end:?}");
    }
}

#[test]
fn a_log_reads_the_same_however_it_was_saved_or_delivered() {
    let saved = format!("\u{FEFF}{COMMON}\r\n\r\n{COMMON}\r\n");
    for bytes in [saved.repeat(2).into_bytes(), gzip(&saved).repeat(2)] {
        for step in [1, 7, 4096] {
            assert_eq!(read(Trickle(&bytes, step)), vec![Ok(COMMON_READ.into()); 4]);
        }
    }
    let long = format!("{COMMON}\n").repeat(20_000);
    assert_eq!(read(long.as_bytes()), vec![Ok(COMMON_READ.into()); 20_000]);
    assert_eq!(read(io::empty()), []);
}

#[test]
fn a_gzip_stream_that_is_cut_short_is_an_error() {
    let bytes = gzip(&format!("{COMMON}\n"));
    let mut log = AccessLog::open(&bytes[..bytes.len() - 4]).unwrap();
    assert!(log.next_request().unwrap().unwrap().is_ok());
    assert!(log.next_request().is_err());
}

#[test]
fn the_client_is_the_one_that_the_gateway_would_have_passed_on() {
    let nginx = |peer: &str, forwarded: &str| format!(r#"{} "-" "-" "{forwarded}""#, COMMON.replace("192.0.2.1", peer));
    let json = r#"{"ts":1,"request":"GET /","remote_addr":"203.0.113.1","http_cf_connecting_ip":"192.0.2.1"}"#;
    for (header, line) in [
        ("x-forwarded-for", nginx("192.0.2.1", "198.51.100.1")),
        ("x-forwarded-for", nginx("10.0.0.1", "198.51.100.1, 192.0.2.1")),
        ("x-forwarded-for", SAMPLES[4].0.into()),
        ("cf-connecting-ip", COMMON.into()),
        ("cf-connecting-ip", SAMPLES[4].0.into()),
        ("cf-connecting-ip", json.into()),
    ] {
        let settings = format!("client_ip_header: {header}, trusted_proxies: [10.0.0.0/8], descriptors: [a=b]");
        let rules = RuleSet::parse("r.yaml", &format!("domain: d\nfrom_request: {{{settings}}}")).unwrap();
        let from_request = rules.domain(b"d").unwrap().from_request.as_ref().unwrap();
        let clients = read_with(line.as_bytes(), |request| from_request.client_ip(&request));
        assert_eq!(clients, [Ok("192.0.2.1".parse().ok())], "{header} {line}");
    }
}

#[test]
fn damaged_lines_are_each_accounted_for() {
    let mut random = fastrand::Rng::with_seed(10);
    let mut log = Vec::new();
    for _ in 0..10_000 {
        let mut line = SAMPLES[random.usize(..SAMPLES.len())].0.as_bytes().to_vec();
        for _ in 0..random.usize(..4) {
            let place = random.usize(1..line.len());
            line[place] = b"\"\\[] x9{\xFF"[random.usize(..9)];
        }
        line.truncate(random.usize(1..2 * line.len()));
        log.extend(line.into_iter().chain([b'\n']));
    }
    assert_eq!(read(log.as_slice()).len(), 10_000);
}
