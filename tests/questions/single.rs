//! The figures of `which`, `audit`, `advise` and `token-key`.

use serde_json::json;

use super::assert_near;
use crate::harness::{Server, lines};

#[test]
fn which_weighs_the_count_by_the_rates_of_the_ready_filters() {
    let server = Server::start();
    let mut client = server.connect();
    let mut rates = Vec::new();
    for name in ["f-a", "f-b"] {
        client.done(&format!("create {name} capacity=1000 prob=0.3"));
        client.add(name, 0..1000);
        rates.push(client.info(name, "rate").parse::<f64>().unwrap());
    }
    client.done("create f-loading loading=1");
    let row = &server.run_json("which f- key-1")[0];
    assert_eq!(
        [&row["yes"], &row["of"], &row["filters"]],
        [&json!(2), &json!(2), &json!(["f-a", "f-b"])]
    );
    assert_near(&row["by_chance"], rates[0] + rates[1], 1e-12);
    assert_near(&row["p_value"], rates[0] * rates[1], 1e-12);
    assert_near(&row["holders"], 2.0, 0.0);

    server.write_file("keys", lines([1]));
    assert_eq!(&server.run_json("which f- --file keys")[0], row);
    assert!(server.run("which f- key-1").ends_with("f-a f-b  f-loading\n"));
}

#[test]
fn audit_flags_a_visited_site_and_few_others() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create visits capacity=2000 prob=0.12");
    client.add("visits", 0..2000);
    server.run("export visits visits.mbf");
    server.write_file("site", lines(1970..2030));
    let found = server.run_json("audit visits --keys site");
    assert_eq!((&found["keys"], &found["exposed"]), (&json!(60), &json!(true)));
    assert_near(&found["held"], 30.0, 6.0);
    assert_eq!(server.run_json("audit --filter visits.mbf --keys site"), found);

    server.run(&format!(
        "export visits safe.mbf --noise-file noise --min-rate {}",
        found["deniable_rate"]
    ));
    assert_eq!(server.run_json("audit --filter safe.mbf --keys site")["exposed"], false);

    let is_exposed = |site: &u64| {
        server.write_file("site", lines(site * 10_000..site * 10_000 + 60));
        server.run_json("audit visits --keys site")["exposed"] == true
    };
    assert!((1..=40).filter(is_exposed).count() <= 5);
}

#[test]
fn advise_takes_the_prior_from_checks_made_after_loading() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create f capacity=2000 prob=0.1 loading=1");
    client.add("f", 0..2000);
    client.hits("f", 0..10_000);
    client.done("ready f");
    client.hits("f", 0..20_000);
    let advice = server.run_json("advise f --check-cost 1%");
    assert_near(&advice["prior"], 0.1, 0.01);
    assert_near(&advice["precision"], client.info("f", "precision").parse().unwrap(), 0.001);
    assert_eq!([&advice["pays"], &advice["settled"]], [true, true]);
    assert_eq!(server.run_json("advise f --check-cost 0 --miss-cost 0.1")["pays"], false);
    assert_eq!(server.run_json("advise f --check-cost 0 --prior 1e-6")["pays"], false);
    assert_eq!(server.run_json("advise f --check-cost 1")["pays"], false);
}

#[test]
fn a_token_key_has_its_tokens_and_tells_its_own_rate() {
    let server = Server::start();
    let long: String = (0..30).map(|part| format!("/part{part}")).collect();
    let made = server.run_json(&format!("token-key docs.my-shop.example {long}"));
    assert!(made[0]["rate"].as_f64().unwrap() < 0.001 && made[1]["rate"].as_f64().unwrap() > 0.1);
    let key = made[0]["key"].as_str().unwrap();
    let has = |token| server.run_json(&format!("token-key --has {token} {key}"))[0]["has"].clone();
    assert_eq!(["shop", "SHOP", "bank"].map(has), [true, true, false]);
    server.run_to_fail("token-key --has shop docs.my-shop.example", &["32 hexadecimal digits"]);
    server.run_to_fail(&format!("token-key --has / {key}"), &["letter"]);
}
