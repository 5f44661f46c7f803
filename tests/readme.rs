//! The README's examples do what it shows, and the manual's links lead somewhere.

use std::fs;
use std::path::Path;

use crate::harness::{Server, code_blocks};

const README: &str = include_str!("../README.md");

/// What is typed and what is printed in the README's block of this language.
fn example(language: &str, prompt: &str) -> (Vec<&'static str>, Vec<&'static str>) {
    let block = code_blocks(README, language)[0];
    let typed = block.lines().filter_map(|line| line.strip_prefix(prompt)).collect();
    (typed, block.lines().filter(|line| !line.starts_with(prompt)).collect())
}

#[test]
fn the_examples_print_what_it_shows() {
    let server = Server::start();
    let (typed, shown) = example("console", "$ ");
    let output = server.run_script(&typed.join("\n"));
    let untimed = |line: &str| line.split(", in ").next().unwrap().to_owned();
    let printed = Vec::from_iter(output.lines().map(untimed));
    assert_eq!(printed, Vec::from_iter(shown.into_iter().map(untimed)));

    let mut client = server.connect();
    let (typed, shown) = example("text", "> ");
    assert_eq!(Vec::from_iter(typed.iter().map(|command| client.ask(command))), shown);

    let redis = README.split_once("`redis-cli -p 8673 ").unwrap().1.split_once('`').unwrap().0;
    assert_eq!(server.connect().call(redis), ":1\r\n");
}

#[test]
fn it_links_to_every_page_and_every_link_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut pages =
        Vec::from_iter(fs::read_dir(root.join("docs")).unwrap().map(|it| it.unwrap().path()));
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    for page in &pages {
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(README.contains(&link), "the README lacks {link}");
    }
    let others = ["README.md", "CHANGELOG.md", "js/README.md"].map(|name| root.join(name));
    for page in pages.into_iter().chain(others) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_sound = target.exists() && (anchor.is_empty() || has_heading(&target, anchor));
            assert!(is_sound, "{page:?} links to {link}");
        }
    }
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let text = fs::read_to_string(page).unwrap();
    let mut headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    headings.any(|(_, heading)| {
        let words = heading.to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "") == anchor
    })
}
