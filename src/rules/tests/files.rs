use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::tempdir;

use super::*;
use crate::rules::{Cause, LoadOptions, RuleFiles, Watcher};

fn write(folder: &Path, name: &str, text: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn names(rules: &RuleSet) -> String {
    let mut names: Vec<_> = rules.domains().map(|domain| domain.name.as_str()).collect();
    names.sort_unstable();
    names.join(" ")
}

/// What each of the next twenty polls reports, leaving out those that report nothing.
fn reports(watcher: &mut Watcher) -> Vec<String> {
    let results = (0..20).filter_map(|_| watcher.poll(false));
    results.map(|result| result.map_or("error".into(), |rules| names(&rules))).collect()
}

#[test]
fn a_folder_gives_its_own_visible_yaml_files_unless_asked_for_all() {
    let folder = tempdir().unwrap();
    assert!(matches!(RuleFiles::at(folder.path()).load().unwrap_err().cause, Cause::NoFiles));
    for (name, domain) in [("a.yaml", "a"), ("b.yml", "b"), (".c.yaml", "c"), ("d.txt", "d"), ("sub/e.yaml", "e")] {
        write(folder.path(), name, format!("domain: {domain}"));
    }
    symlink(folder.path(), folder.path().join("loop")).unwrap();
    let files = RuleFiles::at(folder.path());
    assert_eq!(names(&files.load().unwrap()), "a b");
    assert_eq!(names(&RuleFiles { any_extension: true, dot_files: true, ..files }.load().unwrap()), "a b c d e");
}

#[test]
fn files_share_a_domain_only_when_merging_and_when_their_settings_agree() {
    let folder = tempdir().unwrap();
    write(folder.path(), "1.yaml", source("charge: always\ndescriptors: [{key: k, value: a*}]"));
    write(folder.path(), "2.yaml", source("descriptors: [{key: k, value: '*'}]"));
    let files = RuleFiles::at(folder.path());
    assert!(matches!(files.load().unwrap_err().cause, Cause::DuplicateDomain { .. }));
    let files = RuleFiles { options: LoadOptions { merge_domains: true }, ..files };
    let rules = files.load().unwrap();
    assert_eq!([matched(&rules, "k=ab"), matched(&rules, "k=b")], ["k=a*", "k=*"]);
    write(folder.path(), "3.yaml", source("charge: admitted"));
    assert!(matches!(files.load().unwrap_err().cause, Cause::SettingDiffers(_)));
}

#[test]
fn missing_foreign_and_oversize_files_are_named() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("r.yaml");
    let said = || RuleFiles::at(&path).load().unwrap_err().to_string();
    assert!(said().contains("r.yaml: cannot be read"));
    fs::write(&path, b"domain: d\n# caf\xE9").unwrap();
    assert!(said().ends_with("r.yaml:2:6: the file is not UTF-8 text; save it as UTF-8"));
    fs::File::create(&path).unwrap().set_len(1 << 36).unwrap();
    assert!(said().ends_with("r.yaml: the file is larger than 64 MiB"));
}

#[test]
fn each_change_is_reported_once() {
    let folder = tempdir().unwrap();
    write(folder.path(), "a.yaml", "domain: a");
    let mut watcher = Watcher::new(RuleFiles::at(folder.path()));
    assert_eq!(reports(&mut watcher), ["a"]);
    write(folder.path(), "b.yaml", "domain: b");
    assert_eq!(reports(&mut watcher), ["a b"]);
    write(folder.path(), "b.yaml", "domain: [b");
    assert_eq!(reports(&mut watcher), ["error"]);
    fs::remove_file(folder.path().join("b.yaml")).unwrap();
    assert_eq!(reports(&mut watcher), ["a"]);
    write(folder.path(), "a.yaml", "domain: a");
    assert!(reports(&mut watcher).is_empty());
    assert!(watcher.poll(true).is_some());
}

#[test]
fn a_file_caught_half_written_is_not_loaded() {
    let folder = tempdir().unwrap();
    write(folder.path(), "a.yaml", "domain: a");
    let mut watcher = Watcher::new(RuleFiles::at(folder.path().join("a.yaml")));
    assert!(watcher.poll(false).is_some());
    write(folder.path(), "a.yaml", "domain: ha");
    assert!(watcher.poll(false).is_none());
    write(folder.path(), "a.yaml", "domain: half");
    assert_eq!(reports(&mut watcher), ["half"]);
}

#[test]
fn a_config_map_swap_is_followed_within_two_polls() {
    for any_extension in [false, true] {
        let mount = tempdir().unwrap();
        let publish = |version: &str| {
            write(mount.path(), &format!("..{version}/rules.yaml"), format!("domain: {version}"));
            symlink(format!("..{version}"), mount.path().join("..data_tmp")).unwrap();
            fs::rename(mount.path().join("..data_tmp"), mount.path().join("..data")).unwrap();
        };
        publish("one");
        symlink("..data/rules.yaml", mount.path().join("rules.yaml")).unwrap();
        let files = RuleFiles { any_extension, dot_files: any_extension, ..RuleFiles::at(mount.path()) };
        let mut watcher = Watcher::new(files);
        assert_eq!(reports(&mut watcher), ["one"]);
        publish("two");
        assert!(watcher.poll(false).is_none());
        assert_eq!(names(&watcher.poll(false).unwrap().unwrap()), "two");
    }
}
