//! Becoming a user, ceasing to be one, and what the log says of it.

use maybed_client::blocking::Client;

use super::{configure, log_in, log_in_to_redis, reload, start, teams, user};
use crate::harness::{Server, Stop, assert_mentions, fail, succeed, wait_until};

#[test]
fn users_log_in_beside_the_servers_own_passwords() {
    let own = "password = 'ann and spaces'\nread_only_password = 'reader'\n";
    let from_file = "[users.cy]\npassword_file = 'cy'\nprefixes = ['c:']\nright = 'check'\n";
    let mut server = Server::unstarted(&[]);
    server.write_file("cy", "with a space\n");
    configure(&mut server, &format!("{own}{from_file}{}", teams()));
    server.launch();
    let mut caller = server.connect();
    caller.done("auth ann and spaces");
    ["a:f", "b:f"].iter().for_each(|name| caller.done(&format!("create {name}")));
    for (login, names) in
        [("reader", 2), ("default reader", 2), ("cy with a space", 0), ("ann ann-secret", 1)]
    {
        caller.done(&format!("auth {login}"));
        assert_eq!(caller.names().len(), names, "{login}");
    }
    for wrong in ["ann-secret", "ann bob-secret", "ann reader", "nobody ann-secret"] {
        assert_eq!(caller.ask(&format!("auth {wrong}")), "Client Error: Wrong password");
    }
    for query in ["", "?protocol=resp3"] {
        let url = format!("redis://bob:bob-secret@{}/{query}", server.address());
        let mut redis = redis::Client::open(url).unwrap().get_connection().unwrap();
        assert_eq!(redis::cmd("KEYS").arg("*").query(&mut redis), Ok(["b:f".to_owned()]));
    }
    let by_address =
        maybed_client::Client::builder(format!("cy:with%20a%20space@{}", server.address()));
    assert!(!format!("{by_address:?}").contains("space"));
    assert!(by_address.connect_blocking().unwrap().list("").unwrap().is_empty());

    let as_ann = |words, input| {
        let login = [("MAYBED_USER", "ann"), ("MAYBED_PASSWORD", "ann-secret")];
        succeed(server.command(words).envs(login), input)
    };
    server.write_file("keys", "x\ny\n");
    as_ann("load a:f keys --replace --no-writers", "");
    as_ann("ready --all", "");
    assert_mentions(&as_ann("backup copy", ""), &["1 filter,"]);
}

#[test]
fn users_alone_close_the_server_and_losing_the_last_does_not_open_it() {
    let server = start("allow_anonymous = true\n");
    let mut anonymous = server.connect();
    anonymous.done("create f");
    reload(&server, &teams());
    assert_eq!(anonymous.read_until_closed(), "");
    for settings in [teams(), String::new()] {
        assert_mentions(&reload(&server, &settings), &["reloaded"]);
        let mut stranger = server.connect();
        assert_mentions(&stranger.refused("auth anything"), &["Wrong password"]);
        assert_mentions(&stranger.refused("list"), &["Authentication required"]);
        assert_eq!(server.get("/metrics").status, 401);
    }
}

#[test]
fn a_reload_cuts_off_those_who_lose_rights_and_nobody_else() {
    let users = |changes: [(&str, &str); 5]| {
        let names = ["same", "wider", "narrower", "lower", "leaked"].iter().zip(changes);
        names.map(|(name, (prefixes, right))| user(name, prefixes, right)).collect::<String>()
    };
    let server = start(&(users([("a:", "add"); 5]) + &user("gone", "a:", "check")));
    let [same, wider, lost @ ..] = &mut ["same", "wider", "narrower", "lower", "leaked", "gone"]
        .map(|name| log_in(&server, name));
    same.done("create a:f mirror=100ms");
    let client = Client::connect(format!("gone:gone-secret@{}", server.address())).unwrap();
    let mirror = client.filter("a:f").mirror().unwrap();
    wait_until("the mirror has a lease", || mirror.try_check_many(&["k"]).is_some());

    assert_mentions(&reload(&server, "listen = 5\n"), &["keeping the old", "listen"]);
    lost.iter_mut().for_each(|connection| assert_eq!(connection.ask("ping"), "Pong"));
    log_in(&server, "gone");

    let changes =
        [("a:", "add"), ("a b:", "manage"), ("a:x", "add"), ("a:", "check"), ("a:", "add")];
    reload(&server, &users(changes).replace("leaked-secret", "new-secret"));
    lost.iter_mut().for_each(|connection| assert_eq!(connection.read_until_closed(), ""));
    wait_until("the mirror has no lease", || mirror.try_check_many(&["k"]).is_none());
    assert_eq!(same.ask("set a:f k"), "Yes");
    assert!(mirror.check_many(["k"]).is_err() && mirror.may_contain("k"));
    wider.done("rename a:f b:f");
    server.connect().refused("auth leaked leaked-secret");
}

#[test]
fn a_bad_settings_file_keeps_the_users_and_still_changes_the_passwords() {
    let mut server = Server::unstarted(&[]);
    let own = "password_file = 'full'\n";
    let from_file = "[users.cy]\npassword_file = 'cy'\nprefixes = ['c:']\nright = 'check'\n";
    server.write_file("full", "full-old");
    configure(&mut server, own);
    server.launch();
    server.write_file("cy", "cy-old");
    assert_mentions(&reload(&server, &format!("{own}{from_file}")), &["reloaded"]);
    ["full", "cy"].iter().for_each(|name| server.write_file(name, format!("{name}-new")));
    assert_mentions(&reload(&server, "[users"), &["keeping the old users"]);
    for login in ["full", "cy cy"] {
        server.connect().done(&format!("auth {login}-new"));
        server.connect().refused(&format!("auth {login}-old"));
    }
}

#[test]
fn doubtful_users_stop_the_start() {
    let (ann, quota) = (user("ann", "a:", "add"), "max_memory = '1MiB'\n");
    for (settings, cause) in [
        (ann.replace("add", "all"), "right must be check, add or manage"),
        (ann.replace("right = 'add'", ""), "needs a right"),
        (ann.replace("password =", "#"), "needs password"),
        (ann.replace("a:", ""), "prefixes must be"),
        (ann.replace("a:", "a:*"), "prefixes must be"),
        (ann.replace("users.ann", "users.default"), "that name is for password"),
        (ann.replace("users.ann", "users.'a b'"), "a name is"),
        (ann.replace("users.ann", "users"), "[users.shop]"),
        (format!("{ann}sync = 'os'"), "go above all sections"),
        (format!("password = 'ann-secret'\n{ann}"), "must differ from password"),
        (format!("{ann}{quota}{}{quota}", user("bob", "a:b", "add")), "ann and bob overlap"),
        (format!("{quota}{ann}{quota}{}{quota}", user("bob", "b:", "add")), "add up to 2.0 MiB"),
        (
            format!("peers = '127.0.0.1:0'\n{ann}")
                .replace(":0'", ":1'\nadvertise = '127.0.0.1:1'"),
            "act as a node",
        ),
    ] {
        let mut server = Server::unstarted(&[]);
        configure(&mut server, &settings);
        let said = server.fail_to_launch();
        assert!(said.contains(cause) && !said.contains("-secret"), "{said}");
    }
}

#[test]
fn a_user_has_its_own_missing_filters() {
    let server = start(&(teams() + "missing_filters = 'error'\n"));
    assert_eq!(log_in_to_redis(&server, "bob").call("BF.EXISTS b:f k"), ":0\r\n");
    for command in ["BF.EXISTS a:f k", "BF.ADD a:f k", "CF.COUNT a:f k"] {
        assert!(log_in_to_redis(&server, "ann").call(command).starts_with('-'), "{command}");
    }
}

#[test]
fn whoever_destroys_a_filter_is_logged() {
    let mut server = start(&teams());
    let (mut ann, mut redis) = (log_in(&server, "ann"), log_in_to_redis(&server, "ann"));
    (1..=6).for_each(|number| ann.done(&format!("create a:{number}")));
    let client = Client::connect(format!("bob:bob-secret@{}", server.address())).unwrap();
    client.create("b:f", &Default::default()).unwrap();
    for words in ["export b:f file", "import b:f file --replace"] {
        succeed(
            server.command(words).envs([("MAYBED_USER", "bob"), ("MAYBED_PASSWORD", "bob-secret")]),
            "",
        );
    }
    for command in ["reset a:1", "rebuild a:1 a:next", "promote a:next", "rename a:1 a:2 replace=1"]
    {
        ann.done(command);
    }
    ["close a:3", "clear a:3", "drop a:2", "expire a:6 1h"].iter().for_each(|it| ann.done(it));
    ["drop a:none", "drop b:f"].iter().for_each(|it| _ = ann.ask(it));
    for command in
        ["BF.ADD a:\n\" k", "DEL a:4 a:none a:\n\"", "EXPIRE a:5 0", "MULTI", "FLUSHALL", "EXEC"]
    {
        redis.call(command);
    }
    server.stop(Stop::Terminate);
    let log = server.log();
    let lines: Vec<_> =
        log.lines().filter_map(|line| Some(line.split_once(" audit ")?.1)).collect();
    let by = |who: &crate::harness::Connection, what: &str| {
        format!(r#"action={what} user="ann" address={}"#, who.socket().local_addr().unwrap())
    };
    assert!(lines[0].starts_with(r#"action="import-over" filter="b:f" user="bob" address=127."#));
    assert_eq!(
        lines[1..],
        [
            by(&ann, r#""reset" filter="a:1""#),
            by(&ann, r#""promote" filter="a:1" replacement="a:next""#),
            by(&ann, r#""rename-over" filter="a:2""#),
            by(&ann, r#""clear" filter="a:3""#),
            by(&ann, r#""drop" filter="a:2""#),
            by(&redis, r#""drop" filter="a:4""#),
            by(&redis, r#""drop" filter="a:\\x0a\"""#),
            by(&redis, r#""expire" filter="a:5""#),
            by(&redis, r#""drop-all""#),
        ]
    );
}

#[test]
fn wrong_passwords_are_limited_across_connections_and_protocols() {
    let long = "0123456789abcdef".repeat(2);
    let server = start(&format!("password = 'own'\n{}", teams().replace("op-secret", &long)));
    let mut known = log_in(&server, "ann");
    log_in(&server, "bob");
    server.connect().done("auth own");
    for name in ["ann", "nobody", "op"] {
        let mut callers: Vec<_> = (0..150).map(|_| server.connect()).collect();
        for (index, caller) in callers.iter_mut().enumerate() {
            let wrong = format!("wrong-{index}");
            match index % 2 {
                0 => caller.send(format!("auth {name} {wrong}\n")).unwrap(),
                _ => caller.send_resp(["AUTH", name, &wrong]).unwrap(),
            }
        }
        // The server may take the connections in any order. Refusals come at once, and mostly last.
        let mut replies = callers.iter_mut().rev().map(|caller| caller.read_text().unwrap());
        assert!(replies.any(|reply| reply.contains("too many wrong passwords")), "{name}");
        log_in(&server, "bob");
        server.connect().done("auth own");
        server.connect().done(&format!("auth op {long}"));
    }
    assert_eq!(known.ask("ping"), "Pong");
    wait_until("the user gets in again", || server.connect().ask("auth ann ann-secret") == "Done");
}

#[test]
fn a_user_who_could_not_finish_a_load_does_not_begin_it() {
    let server = start(&(teams() + &user("web", "a:", "add")));
    server.write_file("keys", "one\ntwo\n");
    let mut load = server.command("load a:f keys --user web");
    load.env("MAYBED_PASSWORD", "web-secret");
    fail(&mut load, "", &["`manage`"]);
    let mut owner = log_in(&server, "ann");
    assert!(owner.names().is_empty());
    owner.done("create a:f");
    succeed(&mut load, "");
}
