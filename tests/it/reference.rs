//! cupo against envoyproxy/ratelimit itself. `REFERENCE_BINARY` and `REFERENCE_SOURCE` say where that is.

mod differences;
mod random;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use cupo::proto::ratelimit::rate_limit_response::Code;
use futures_util::future::join_all;

use self::random::RandomDomain;
use crate::harness::{BINARY, Client, Ratelimit, Valkey, repo_file, run};

const CALLS: usize = 100_000;
const DOMAINS_IN_A_ROUND: usize = 24;
const CALLS_TO_A_DOMAIN: usize = 150;

fn path_from(variable: &str) -> PathBuf {
    let path = env::var_os(variable).unwrap_or_else(|| panic!("set {variable}, as docs/migration.md shows"));
    fs::canonicalize(&path).unwrap_or_else(|error| panic!("{variable}: {error}"))
}

/// Both programs get these, and read the rules in `config` under the current folder.
fn shared_variables(redis: &Valkey) -> String {
    format!(
        "HOST=127.0.0.1 GRPC_HOST=127.0.0.1 DEBUG_HOST=127.0.0.1 USE_STATSD=false DISABLE_STATS=true
         REDIS_SOCKET_TYPE=tcp REDIS_URL=127.0.0.1:{} RUNTIME_ROOT=. RUNTIME_WATCH_ROOT=false",
        redis.port
    )
}

fn rule_folder<'a>(files: impl IntoIterator<Item = &'a [u8]>) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("config")).unwrap();
    for (index, file) in files.into_iter().enumerate() {
        fs::write(root.path().join(format!("config/{index}.yaml")), file).unwrap();
    }
    root
}

#[derive(Debug, Default)]
struct Tally {
    /// Compared, and equal once the listed differences are taken out.
    calls: usize,
    refused: usize,
    failed: usize,
    statuses_with_a_limit: usize,
    /// Only the statuses were compared, since a listed difference decides the verdict.
    verdicts_excused: usize,
    /// Given up because the second changed between the two answers.
    domains_cut_short: usize,
    /// Each is printed, and ends its domain.
    unlike: usize,
}

fn clock() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap()
}

#[tokio::test]
#[ignore = "needs the reference and redis-server"]
async fn random_calls_get_the_same_replies() {
    let (binary, redis) = (path_from("REFERENCE_BINARY"), Valkey::start().await);
    let first_seed = env::var("REFERENCE_SEED").map_or(0, |seed| seed.parse().unwrap());
    let tally = RefCell::new(Tally::default());
    for seed in (first_seed..).take_while(|_| tally.borrow().calls < CALLS && tally.borrow().unlike < 10) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let switches = random::Switches::new(&mut rng);
        let domains: Vec<_> =
            (0..DOMAINS_IN_A_ROUND).map(|index| RandomDomain::new(format!("s{seed}d{index}"), rng.fork())).collect();
        let root = rule_folder(domains.iter().map(|domain| domain.file.as_bytes()));
        let variables = format!("{} {switches}", shared_variables(&redis));
        let store = if seed % 2 == 0 { "CUPO_STORE=local" } else { "CUPO_STORE_TIMEOUT=30s" };
        let reference = Ratelimit::start(&binary, root.path(), &variables).await;
        let cupo = Ratelimit::start(
            BINARY,
            root.path(),
            &format!("{variables} {store} CUPO_CHARGE=always CUPO_LOG_LEVEL=error"),
        )
        .await;
        let clients = [reference.client().await, cupo.client().await];
        let queue = RefCell::new(domains);
        let next = || queue.borrow_mut().pop();
        let work = async || {
            while let Some(domain) = next() {
                compare_calls(domain, &switches, &clients, &tally).await;
            }
        };
        join_all([work(), work(), work()]).await;
    }
    let tally = tally.into_inner();
    println!("{tally:?}");
    assert_eq!(tally.unlike, 0);
    assert!(tally.refused > CALLS / 10 && tally.refused < CALLS * 9 / 10 && tally.verdicts_excused < CALLS / 5);
}

async fn compare_calls(
    mut domain: RandomDomain,
    switches: &random::Switches,
    [reference, cupo]: &[Client; 2],
    tally: &RefCell<Tally>,
) {
    for _ in 0..CALLS_TO_A_DOMAIN {
        // The reference's clock cannot be set, so both must answer within one second of the real one.
        if clock().subsec_millis() > 900 {
            tokio::time::sleep(Duration::from_millis(105)).await;
        }
        let (call, second) = (domain.call(), clock().as_secs());
        let replies = tokio::join!(reference.send(call.clone()), cupo.send(call.clone()));
        let mut tally = tally.borrow_mut();
        if clock().as_secs() != second {
            tally.domains_cut_short += 1;
            return;
        }
        tally.calls += 1;
        let context = format_args!("\n{switches}\n{}\n{call:?}", domain.file);
        match replies {
            (Ok(mut theirs), Ok(mut ours)) => {
                tally.refused += usize::from(theirs.overall_code() == Code::OverLimit);
                tally.statuses_with_a_limit += theirs.statuses.iter().filter(|it| it.current_limit.is_some()).count();
                tally.verdicts_excused += usize::from(differences::remove(&call, switches, &mut theirs, &mut ours));
                if theirs != ours {
                    eprintln!("{context}\nreference: {theirs:?}\ncupo:      {ours:?}");
                    tally.unlike += 1;
                    return;
                }
            }
            (Err(theirs), Err(ours)) => {
                tally.failed += 1;
                assert_eq!(
                    [theirs.code(), ours.code()],
                    [tonic::Code::Unknown, tonic::Code::InvalidArgument],
                    "{context}"
                );
            }
            replies => panic!("only one failed: {replies:?}{context}"),
        }
    }
}

fn yaml_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let found = paths.flat_map(|path| if path.is_dir() { yaml_files(&path) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|extension| extension == "yaml")).collect()
}

#[tokio::test]
#[ignore = "needs the reference and redis-server"]
async fn its_own_rule_files_load_or_fail_alike() {
    let (binary, source, redis) = (path_from("REFERENCE_BINARY"), path_from("REFERENCE_SOURCE"), Valkey::start().await);
    let variables = format!("{} LOG_LEVEL=info", shared_variables(&redis));
    let (mut loaded, mut refused, mut unlike) = (0, 0, Vec::new());
    for path in ["test", "examples/ratelimit"].iter().flat_map(|folder| yaml_files(&source.join(folder))) {
        let root = rule_folder([&*fs::read(&path).unwrap()]);
        let mut reference = Ratelimit::spawn(&binary, root.path(), &variables);
        reference.program.wait_for_line("Successfully loaded the initial").await;
        let loads = !reference.program.output().contains("Error loading new configuration");
        *(if loads { &mut loaded } else { &mut refused }) += 1;
        let checked = run(&["check", path.to_str().unwrap()]);
        if checked.code != i32::from(!loads) {
            unlike.push((path, checked));
        }
    }
    println!("the reference loads {loaded} files and refuses {refused}");
    assert!(unlike.is_empty() && loaded > 0 && refused > 0, "{unlike:#?}");
}

#[test]
#[ignore = "needs the reference"]
fn the_migration_page_names_each_of_its_variables() {
    let settings = fs::read_to_string(path_from("REFERENCE_SOURCE").join("src/settings/settings.go")).unwrap();
    let names: Vec<_> = settings.split("envconfig:\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    let page = repo_file("docs/migration.md");
    let missing: Vec<_> = names.iter().filter(|name| !page.contains(&format!("`{name}`"))).collect();
    assert!(names.len() > 100 && missing.is_empty(), "{missing:?}");
}
