//! Candidates from pages and feeds, and other people's text on the way back out.

use super::column;
use crate::harness::{Server, assert_mentions, lines, succeed};

/// A filter that holds most of the history, so that any candidates can be ranked.
fn server() -> Server {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create <i>\u{1b}ann capacity=1000");
    client.add("<i>\u{1b}ann", 0..30);
    server.write_file("history", lines(0..40));
    server
}

fn links_of(server: &Server, file: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    server.write_file("saved", file);
    let rows = server.run_json(&format!("recommend --history history --links saved{flags}"));
    let pairs = column(&rows, "key").into_iter().zip(column(&rows, "title"));
    pairs.map(|(key, title)| format!("{key} {title}")).collect()
}

#[test]
fn a_page_gives_its_web_links_as_a_browser_writes_them() {
    let server = server();
    let page = r##"<!DOCTYPE html><title><a href="https://no.example/"></title>
        <script>let s = '<a href="https://no.example/">'</script><!-- <a href="https://no.example/"> -->
        <A HREF=HTTPS://One.Example><img src=x></A><a href="https://one.example/#top">One &amp;
            <b>only</b><style>b {}</style></a>
        <a href="../é?a=1&amp;b=2">Relative<a href="#here">Here</a><a name="old">Old</a>
        <a href="javascript:alert(1)">Script</a><a href="mailto:a@example.org">Mail</a>
        <a href="https://bücher.example/">Unclosed"##;
    let [one, books] =
        ["https://one.example/ One & only", "https://xn--bcher-kva.example/ Unclosed"];
    let all = [one, "https://site.example/a/%C3%A9?a=1&b=2 Relative", books];
    assert_eq!(links_of(&server, page, ""), [one, books]);
    assert_eq!(links_of(&server, page, " --base https://site.example/a/b/c"), all);
    let declared =
        format!(r#"<base href="/a/b/"><link rel=canonical href="https://site.example/">{page}"#);
    assert_eq!(links_of(&server, &declared, ""), all);
    let utf16: Vec<u8> =
        format!("\u{feff}{declared}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(links_of(&server, utf16, ""), all);

    server.write_file("saved", b"<a href=/x>caf\xe9</a>");
    let parts = ["not UTF-8", "1 relative", "--base", "no http or https links"];
    server.run_to_fail("recommend --history history --links saved", &parts);
}

#[test]
fn a_feed_gives_one_link_for_each_item() {
    let server = server();
    let expected = ["https://a.example/?x=1&y=2 Q & A é", "https://a.example/b/2 Two"];
    let rss = r#"<?xml version="1.0"?><rss version="2.0"><channel><link>https://no.example/</link>
        <item><title>Q &amp; A &#233;</title><media:title>No</media:title><guid>https://no.example/</guid>
          <link>
            https://a.example/?x=1&amp;y=2
          </link><description><![CDATA[<a href="https://no.example/">]]></description></item>
        <item><title><![CDATA[Two]]></title><guid>https://a.example/b/2</guid></item>
        <item><guid isPermaLink="false">https://no.example/</guid></item></channel></rss>"#;
    let atom = r#"<feed xmlns="http://www.w3.org/2005/Atom" xml:base="https://a.example/"><link href="/no"/>
        <entry><title type="xhtml"><div>Q &amp; <b>A</b> é</div></title><link rel="edit" href="/no"/>
          <source><link href="/no"/></source><link rel="alternate" href="?x=1&amp;y=2"/></entry>
        <entry xml:base="b/"><link href="2"/><title>Two</title></entry></feed>"#;
    let saved_on_windows = format!("\u{feff}{}", rss.replace('\n', "\r\n"));
    for feed in [rss, atom, &saved_on_windows, &rss.replace("&amp;", "&")] {
        assert_eq!(links_of(&server, feed, ""), expected);
    }
    server.write_file("saved", rss.split_once("</channel>").unwrap().0);
    server.run_to_fail("cluster --links saved", &["saved", "cut short"]);
    server.write_file("saved", "<rss><channel></item></rss>");
    server.run_to_fail("cluster --links saved", &["saved", "not valid XML"]);
}

#[test]
fn keys_titles_and_names_stay_text_in_the_terminal_and_the_page() {
    let server = server();
    let keys = ["javascript:alert(1)", "https://a.example/\"><script>", "\u{1b}[2J<b>"];
    for key in keys {
        server.connect().ask(&format!("set <i>\u{1b}ann {key}"));
    }
    server.write_file("keys", keys.join("\n"));
    server.write_file("saved", "<a href=https://a.example/>&lt;script>\u{1b}[2J</a>");
    let ask = |words: &str| {
        succeed(&mut server.command(&format!("recommend --history history {words}")), "")
    };
    for (input, shown) in
        [("--candidates keys", "\\x1b[2J<b>"), ("--links saved", "<script>\\x1b[2J")]
    {
        let table = ask(input);
        assert!(table.contains(shown) && !table.contains('\u{1b}'), "{table}");
        let page = ask(&format!("{input} --html"));
        assert!(
            ["<script", "<b>", "<i>", "\u{1b}"].iter().all(|raw| !page.contains(raw)),
            "{page}"
        );
        assert_eq!(page.matches("href=").count(), 1);
        assert_mentions(&page, &["href=\"https://a.example/", "&lt;script&gt;"]);
    }
}
