//! Every rule file and snippet that the project shows must load, and without warnings.

use std::fs;
use std::path::{Path, PathBuf};

use cupo::descriptor::Entries;
use cupo::rules::RuleSet;
use cupo::rules::explain::Outcome;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files(folder: &str, extension: &str) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(root().join(folder)).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(move |path| path.extension().is_some_and(|found| found == extension))
}

/// The `yaml` blocks that have `domain` or `descriptors` at their margin. Blank lines in front of each keep the page's
/// line numbers in errors, and a fragment is given a domain.
fn snippets(page: &str) -> Vec<String> {
    let mut snippets = Vec::new();
    let mut lines = page.lines().enumerate();
    while let Some((index, fence)) = lines.find(|(_, line)| matches!(line.trim(), "```yaml" | "```yml")) {
        let margin = fence.len() - fence.trim_start().len();
        let block = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
        let block: Vec<_> = block.map(|line| line.get(margin..).unwrap_or_default()).collect();
        let has = |key| block.iter().any(|line| line.starts_with(key));
        if has("domain:") || has("descriptors:") {
            let opening = if has("domain:") { "" } else { "domain: fragment" };
            snippets.push(format!("{}{opening}\n{}", "\n".repeat(index), block.join("\n")));
        }
    }
    snippets
}

fn load(path: &Path, text: &str) -> RuleSet {
    let rules = RuleSet::parse(&path.to_string_lossy(), text).unwrap_or_else(|error| panic!("{error}"));
    let warnings: Vec<_> = rules.warnings().iter().map(ToString::to_string).collect();
    assert!(warnings.is_empty(), "{warnings:#?}");
    rules
}

#[test]
fn every_snippet_and_example_loads() {
    let mut count = 0;
    for path in files(".", "md").chain(files("docs", "md")) {
        for snippet in snippets(&fs::read_to_string(&path).unwrap()) {
            load(&path, &snippet);
            count += 1;
        }
    }
    assert!(count >= 15, "only {count} snippets were found");
    for path in files("examples", "yaml") {
        load(&path, &fs::read_to_string(&path).unwrap());
    }
}

#[test]
fn the_call_shown_with_each_recipe_meets_a_limit() {
    let path = root().join("docs/recipes.md");
    for recipe in fs::read_to_string(&path).unwrap().split("\n## ").skip(1) {
        let rules = load(&path, &snippets(recipe)[0]);
        let call = recipe.lines().find_map(|line| line.trim().strip_prefix("cupo ask ")).unwrap();
        let is_quoted = [false, true].into_iter().cycle();
        let parts = call.split('\'').zip(is_quoted);
        let mut words = parts.flat_map(|(part, is_quoted)| part.split(move |letter| letter == ' ' && !is_quoted));
        let domain = words.next().unwrap();
        let is_limited = words.filter(|word| !word.is_empty()).any(|word| {
            let entries: Entries = word.parse().unwrap();
            let explanation = rules.explain(domain.as_bytes(), &entries.iter().collect::<Vec<_>>());
            matches!(explanation.outcome, Outcome::Limited { .. })
        });
        assert!(is_limited, "{call}");
    }
}
