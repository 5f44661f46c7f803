//! Lua scripts: their isolation, bounds and rights, on one node and on many.

use crate::group::harness::{Group, despite_elections};
use crate::harness::{Connection, Server, Stop, assert_mentions, key, wait_until};
use crate::shards::harness::Cluster;

/// The codec reads these two as plain commands.
const ADD: &str = "return redis.call('BF.ADD', KEYS[1], ARGV[1])";
const CHECK: &str = "return redis.call('BF.EXISTS', KEYS[1], ARGV[1])";
/// Adds to the second filter only what the first lacks.
const ADD_UNLESS_BANNED: &str =
    "if redis.call('BF.EXISTS', KEYS[1], ARGV[1]) == 1 then return -1 end
    return redis.call('BF.ADD', KEYS[2], ARGV[1])";

impl Connection {
    /// Sends the words of `verb`, then `script` as one word, then the words of `rest`.
    fn send_script(&mut self, verb: &str, script: &str, rest: &str) {
        self.send_resp(verb.split(' ').chain([script]).chain(rest.split_whitespace())).unwrap();
    }

    fn reply(&mut self) -> String {
        self.read_resp().unwrap().trim_end().replace("\r\n", " ")
    }

    fn script(&mut self, verb: &str, script: &str, rest: &str) -> String {
        self.send_script(verb, script, rest);
        self.reply()
    }

    /// Returns the digest.
    #[track_caller]
    fn load_script(&mut self, script: &str) -> String {
        let reply = self.script("SCRIPT LOAD", script, "");
        reply.strip_prefix("$40 ").unwrap_or_else(|| panic!("{reply}")).to_owned()
    }
}

/// The same script, in a form that only the interpreter can run.
fn interpreted(script: &str) -> String {
    format!("do {script} end")
}

#[test]
fn a_pipeline_of_one_liners_answers_as_the_interpreter_does() {
    let server = Server::start();
    let replies = |form: fn(&str) -> String, version| {
        let mut client = server.connect();
        for command in [&format!("HELLO {version}"), "FLUSHALL", "BF.RESERVE f 1e-9 2 NONSCALING"] {
            client.call(command);
        }
        let madd = "return server.call(\"bf.madd\",KEYS[1],unpack(ARGV));\n";
        let delete = "return redis.call('CF.DEL', KEYS[1], KEYS[2])";
        let [add, check, madd, delete] =
            [ADD, CHECK, madd, delete].map(|script| client.load_script(&form(script)));
        let calls = [
            (&add, "1 f a,1 f a,1 f b,1 f c,1 f a,1 g a,1 g b surplus,1 g,2 g a,0 g a"),
            (&check, "1 f a,1 f c,1 none a,1 none b"),
            (&madd, "1 f a c b,1 g c,1 g"),
            (&delete, "2 f a,2 f b,1 f a"),
        ];
        let calls =
            calls.iter().flat_map(|(digest, all)| all.split(',').map(move |it| (digest, it)));
        let pack = |(digest, rest): (_, &str)| {
            redis::cmd("EVALSHA")
                .arg(digest)
                .arg(Vec::from_iter(rest.split(' ')))
                .get_packed_command()
        };
        client.send(calls.clone().flat_map(pack).collect::<Vec<_>>()).unwrap();
        Vec::from_iter(calls.map(|(digest, _)| client.reply().replace(*digest, "DIGEST")))
    };
    for version in [2, 3] {
        let direct = replies(str::to_owned, version);
        assert_eq!(direct, replies(interpreted, version));
        assert_mentions(&direct[3], &["filter is full script: DIGEST, on @user_script:1."]);
    }
}

#[test]
fn a_script_keeps_to_the_filters_that_it_declares() {
    let server = Server::start();
    let mut client = server.connect();
    client.call("BF.ADD other a");
    client.call("BF.ADD f a");
    for (command, cause) in [
        ("'BF.EXISTS', 'other', 'a'", "only the filters in its KEYS, not other"),
        ("'RENAME', KEYS[1], 'other'", "only the filters in its KEYS, not other"),
        ("'MAYBED', 'drop', 'other'", "only the filters in its KEYS, not other"),
        ("'FLUSHALL'", "not allowed from script"),
        ("'MAYBED', 'list'", "not allowed from script"),
        ("'MAYBED', 'merge', KEYS[1], 'other'", "not allowed from script"),
        ("'MAYBED', 'auth', 'secret'", "not allowed from script"),
        ("'MAYBED', 'flush', KEYS[1]", "transaction"),
    ] {
        assert_mentions(
            &client.script("EVAL", &format!("return redis.call({command})"), "1 f"),
            &["-ERR", cause],
        );
    }
    assert_eq!(client.call("BF.EXISTS other a"), ":1\r\n");
}

#[test]
fn an_endless_script_is_stopped_and_holds_up_only_its_own_filters() {
    let server = Server::start_with(&["--workers", "1"]);
    let [mut runner, mut other] = [(); 2].map(|()| server.connect());
    runner.send_script("EVAL", "redis.call('BF.ADD', KEYS[1], 'a') while true do end", "1 f");
    runner.socket().set_nonblocking(true).unwrap();
    let mut served = 0;
    wait_until("the script is stopped", || {
        assert_eq!(other.script("EVAL", &interpreted(CHECK), "1 g a"), ":0");
        served += 1;
        runner.socket().peek(&mut [0]).is_ok()
    });
    runner.socket().set_nonblocking(false).unwrap();
    assert_mentions(&runner.reply(), &["-ERR the script was stopped", "its time"]);
    assert!(served > 3, "{served}");
    assert_eq!(other.call("BF.EXISTS f a"), ":1\r\n");
    let hungry = "local t = {('a'):rep(1e5)} while true do t[#t + 1] = t[1] .. #t end";
    assert_mentions(&runner.script("EVAL", hungry, "0"), &["stopped", "32 MiB of memory"]);
}

#[test]
fn a_transactions_scripts_end_before_its_client_would_send_it_again() {
    let server = Server::start();
    let mut client = server.connect();
    client.call("MULTI");
    for _ in 0..5 {
        client.script("EVAL", "redis.call('CF.ADD', KEYS[1], 'a') while true do end", "1 f");
    }
    client.call("EXEC");
    // Each that begins runs for 1 s, so a third would begin after the 2 s.
    let begun = client.call("CF.COUNT f a");
    assert!([":1\r\n", ":2\r\n"].contains(&begun.as_str()), "{begun}");
    assert_eq!(client.script("EVAL", "return 1", "1 f"), ":1");
}

#[test]
fn a_caller_who_may_only_check_holds_a_filter_briefly() {
    let mut server = Server::unstarted(&[]);
    with_users(&mut server);
    server.launch();
    let mut checker = server.connect();
    checker.call("AUTH checker checker-secret");
    checker.call("MULTI");
    checker.script("EVAL", "while true do end", "1 a:f");
    // A writer would have half a second left for this one.
    checker.script("EVAL", "return 1", "1 a:f");
    assert_eq!(checker.call("EXEC").matches("used up its time").count(), 2);
    wait_until("its next script runs", || checker.script("EVAL", "return 1", "1 a:f") == ":1");
}

#[test]
fn a_leader_whose_disk_refuses_writes_logs_nothing_for_scripts() {
    let mut group = Group::of_size(1, &[]);
    group.launch();
    let mut client = group.nodes[0].connect();
    group.nodes[0].limit_file_size(Some(0));
    client.call("BF.ADD f a");
    for verb in ["EVAL", "EVAL_RO", "SCRIPT EXISTS"] {
        let reply = client.script(verb, "return 1", "0");
        assert!(reply.contains("too large") && !reply.contains("unknown"), "{verb}: {reply}");
    }
}

#[test]
fn no_caller_sees_a_script_half_done() {
    let server = Server::start();
    let script = "redis.call('CF.ADD', KEYS[1], 'a')
        for _ = 1, ARGV[1] do end
        return redis.call('CF.COUNT', KEYS[1], 'a') + redis.call('CF.DEL', KEYS[1], 'a')";
    std::thread::scope(|scope| {
        for length in [0, 30_000, 30_000] {
            let mut client = server.connect();
            scope.spawn(move || {
                for _ in 0..20 {
                    assert_eq!(client.script("EVAL", script, &format!("1 f {length}")), ":2");
                    assert_eq!(client.call("CF.COUNT f a"), ":0\r\n");
                }
            });
        }
    });
}

#[test]
fn a_script_waits_for_paged_out_filters_and_only_its_effects_are_logged() {
    let mut server = Server::start();
    let (mut text, names) = (server.connect(), ["a", "b", "c", "d", "e", "f"]);
    for name in names {
        text.done(&format!("create {name} kind=cuckoo"));
        text.add(name, [0]);
        text.done(&format!("close {name}"));
    }
    let script =
        "for _, name in ipairs(KEYS) do redis.call('CF.ADD', name, ARGV[1]) end return 'marker'";
    let rest = format!("6 {} {}", names.join(" "), key(1));
    assert_eq!(server.connect().script("EVAL", script, &rest), "$6 marker");
    server.stop(Stop::Kill);
    for path in server.log_files() {
        assert!(!std::fs::read(path).unwrap().windows(6).any(|bytes| bytes == b"marker"));
    }
    server.launch();
    for name in names {
        assert_eq!(server.connect().call(&format!("CF.COUNT {name} {}", key(1))), ":1\r\n");
    }
}

fn with_users(server: &mut Server) {
    let user = |(name, right)| {
        format!(
            "[users.{name}]\npassword = '{name}-secret'\nprefixes = ['a:']\nright = '{right}'\n"
        )
    };
    server.flags.extend(["--config".into(), "maybed.toml".into()]);
    server.write_file("maybed.toml", [("adder", "add"), ("checker", "check")].map(user).concat());
}

fn assert_rights_hold(server: &Server) {
    let [mut adder, mut checker] = ["adder", "checker"].map(|user| {
        let mut client = server.connect();
        assert_eq!(client.call(&format!("AUTH {user} {user}-secret")), "+OK\r\n");
        client
    });
    assert_mentions(&server.connect().script("EVAL", CHECK, "1 a:f k"), &["-NOAUTH"]);
    for form in [str::to_owned, interpreted] {
        assert_mentions(&checker.script("EVAL", &form(ADD), "1 a:f k"), &["-NOPERM"]);
        assert_mentions(&adder.script("EVAL", &form(ADD), "1 b:f k"), &["-NOPERM"]);
        assert_mentions(&adder.script("EVAL_RO", &form(ADD), "1 a:f k"), &["read-only scripts"]);
        assert_eq!(checker.script("EVAL", &form(CHECK), "1 a:f k"), ":0");
    }
    assert_mentions(&adder.script("EVAL", "return 1", "1 b:f"), &["-NOPERM"]);
    assert_mentions(
        &adder.script("EVAL", "return redis.call('DEL', KEYS[1])", "1 a:f"),
        &["-NOPERM"],
    );

    let digest = adder.load_script(&interpreted(ADD));
    assert_eq!(checker.script("SCRIPT EXISTS", &digest, ""), "*1 :1");
    assert_eq!(checker.call("SCRIPT FLUSH"), "+OK\r\n");
    assert_eq!(checker.script("SCRIPT EXISTS", &digest, ""), "*1 :0");
    assert_eq!(adder.script("EVALSHA", &digest, "1 a:f k"), ":1");
}

#[test]
fn a_script_has_its_callers_rights_and_each_user_its_own_cache() {
    let mut server = Server::unstarted(&[]);
    with_users(&mut server);
    server.launch();
    assert_rights_hold(&server);
}

#[test]
fn a_full_cache_forgets_what_came_by_eval_first() {
    let server = Server::start();
    let mut client = server.connect();
    let [loaded, evaluated] = ["return 1", "return 2"].map(|text| client.load_script(text));
    client.call("SCRIPT FLUSH");
    client.load_script("return 1");
    assert_eq!(client.script("EVAL", "return 2", "0"), ":2");
    assert_eq!(client.script("SCRIPT EXISTS", &loaded, &evaluated), "*2 :1 :1");
    for number in 0..70 {
        client.script("EVAL", &format!("return {number}{}", " ".repeat(65_000)), "0");
    }
    assert_eq!(client.script("SCRIPT EXISTS", &loaded, &evaluated), "*2 :1 :0");
    assert_mentions(&client.script("EVAL", &" ".repeat(70_000), "0"), &["at most 65536 bytes"]);
}

#[test]
fn a_script_that_one_member_has_loaded_runs_through_every_member() {
    despite_elections(|| {
        let group = Group::start();
        let mut clients = group.connect();
        let [add, check, guarded] =
            [ADD, CHECK, ADD_UNLESS_BANNED].map(|script| clients[1].load_script(script));
        for (client, number) in clients.iter_mut().zip([0, 2, 4]) {
            let (banned, allowed) = (key(number), key(number + 1));
            assert_eq!(client.script("EVALSHA", &add, &format!("1 banned {banned}")), ":1");
            assert_eq!(client.script("EVALSHA", &guarded, &format!("2 banned f {banned}")), ":-1");
            client.call("MULTI");
            client.script("EVALSHA", &guarded, &format!("2 banned f {allowed}"));
            client.script("EVALSHA", &check, &format!("1 f {allowed}"));
            assert_eq!(client.call("EXEC"), "*2\r\n:1\r\n:1\r\n");
        }
        group.assert_holds("f", [1, 3, 5]);
        // A member that has served a one-liner once needs the leader's cache no more.
        clients[0].call("SCRIPT FLUSH");
        assert_eq!(clients[2].script("EVALSHA", &check, &format!("1 f {}", key(1))), ":1");
        assert_mentions(&clients[2].script("EVALSHA", &guarded, "2 banned f k"), &["-NOSCRIPT"]);
    });
}

#[test]
fn a_script_that_one_node_has_loaded_runs_in_every_group() {
    despite_elections(|| {
        let cluster = Cluster::balanced(&[]);
        let digest = cluster.node(0).connect().load_script(ADD_UNLESS_BANNED);
        let (mut client, names) = (cluster.node(1).connect(), cluster.names("f"));
        for name in &names {
            assert_eq!(
                client.script("EVALSHA", &digest, &format!("2 {{{name}}}.banned {name} k")),
                ":1"
            );
            assert_eq!(client.script("EVAL", CHECK, &format!("1 {name} k")), ":1");
        }
        let apart = format!("2 {} {} k", names[0], names[1]);
        assert_mentions(&client.script("EVALSHA", &digest, &apart), &["-CROSSSLOT"]);
        assert_mentions(&client.script("SCRIPT LOAD", "return (", ""), &["Error compiling"]);
        assert_eq!(client.script("SCRIPT EXISTS", &digest, "none"), "*2 :1 :0");

        let mut routing = cluster.node(1).connect();
        routing.call("CLUSTER SLOTS");
        let moved = routing.call(&format!("BF.EXISTS {} k", names[0]));
        for form in [str::to_owned, interpreted] {
            let reply = routing.script("EVAL", &form(CHECK), &format!("1 {} k", names[0]));
            assert!(reply.starts_with("-MOVED") && reply == moved.trim_end(), "{reply}");
        }
        assert_eq!(cluster.node(2).connect().call("SCRIPT FLUSH"), "+OK\r\n");
        assert_eq!(client.script("SCRIPT EXISTS", &digest, ""), "*1 :0");
    });
}
