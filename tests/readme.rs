//! The README's examples do what it shows, and the manual's links lead somewhere.

use std::fs;
use std::path::Path;

use crate::harness::{BINARY, Server, isolated};

const README: &str = include_str!("../README.md");

/// What is typed and what is printed in the README's block of this language.
fn example(language: &str, prompt: &str) -> (Vec<&'static str>, Vec<&'static str>) {
    let block = README.split("```").find_map(|block| block.strip_prefix(language)).unwrap();
    let typed = block.lines().filter_map(|line| line.strip_prefix(prompt)).collect();
    (typed, block.lines().filter(|line| !line.starts_with(prompt)).collect())
}

#[test]
fn the_examples_print_what_it_shows() {
    let server = Server::start();
    let (typed, shown) = example("console\n", "$ ");
    let folder = Path::new(BINARY).parent().unwrap().display();
    let output = isolated("sh")
        .args(["-ec", &typed.join("\n")])
        .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
        .env("MAYBED_SERVER", server.address().to_string())
        .current_dir(server.folder())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let untimed = |line: &str| line.split(", in ").next().unwrap().to_owned();
    let printed = Vec::from_iter(String::from_utf8_lossy(&output.stdout).lines().map(untimed));
    assert_eq!(printed, Vec::from_iter(shown.into_iter().map(untimed)));

    let mut client = server.connect();
    let (typed, shown) = example("text\n", "> ");
    assert_eq!(Vec::from_iter(typed.iter().map(|command| client.ask(command))), shown);

    let redis = README.split_once("`redis-cli -p 8673 ").unwrap().1.split_once('`').unwrap().0;
    assert_eq!(server.connect().call(redis), ":1\r\n");
}

#[test]
fn it_links_to_every_page_and_every_link_leads_to_a_file() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut pages =
        Vec::from_iter(fs::read_dir(root.join("docs")).unwrap().map(|it| it.unwrap().path()));
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    for page in &pages {
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(README.contains(&link), "the README lacks {link}");
    }
    for page in pages.into_iter().chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name))) {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(page.parent().unwrap().join(target).exists(), "{page:?} links to {target}");
        }
    }
}
