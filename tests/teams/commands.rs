//! Every command of every protocol, sent by a user of `a:` while another team has `b:`.
//!
//! The server lists its commands, so a new one fails here until it has a case.

use std::collections::BTreeSet;

use maybed_client::blocking::Client;

use super::{log_in, log_in_to_redis, start, teams, user};
use crate::harness::{Connection, Server, assert_mentions};

const RIGHTS: [&str; 3] = ["check", "add", "manage"];

/// Each line is the least right, a command, and after `=>` what a reply to it must hold. `@x` is a
/// filter's name: first the user's own, and then each in turn the other team's.
const OWN_COMMANDS: &str = "
    check check @f k
    check multi @f k l
    add set @f k
    add bulk @f k l
    add unset @c k
    add bulkunset @c k l
    add create @new
    check list
    check list b:
    check which @ k
    check which @f k
    check which a k
    check which-many @ k l
    check info @f
    manage drop @f
    manage close @f
    manage clear @f
    manage flush
    manage flush @f
    manage reset @f
    manage rename @f @g replace=1
    manage expire @f 1h
    manage persist @f
    check ttl @f
    manage ready @f
    manage unready @f
    manage position @f 0 1
    manage rebuild @f @new
    manage promote @f force=1
    manage mirror @f 100ms
    check mirror-call @g open 1
    manage mirror-call @g open 1 secret=1
    check mirror-call @g read 1 0
    check mirror-call @g poll 1 0 0
    check mirror-call @g close 1 0
    check mirror-call a:g read $MIRROR 0 => no such mirror
    check mirror-call a:g poll $MIRROR 0 9 => no such mirror
    check mirror-call a:g close $MIRROR 9 => no such mirror
    manage merge @new @f @g
    manage shrink @f
    check compare @f @g
    manage export @f
    manage export-read $EXPORT 0 => there is no transfer
    manage import @f 100 replace=1
    manage import-write $IMPORT 0 x => there is no transfer
    operator accept-loss
    check stats
    operator nodes
    operator nodes add 127.0.0.1:1
    operator nodes remove 127.0.0.1:1
    operator nodes transfer
    operator shards
    check shards map
    operator shards plan
    operator shards move 0 1 5
    operator shards leave 1
    check ping
    check version
    check help
    check help drop";

const REDIS_COMMANDS: &str = "
    check bf.exists @f k
    check bf.mexists @f k l
    add bf.add @f k
    add bf.madd @new k l
    add bf.insert @new ITEMS k
    add bf.reserve @new 0.01 100
    check bf.info @f
    check bf.card @f
    check bf.debug @f
    manage bf.scandump @f 0
    manage bf.scandump a:f $ITERATOR => no dump has this iterator
    manage bf.loadchunk @new 1 x
    check cf.exists @c k
    check cf.mexists @c k l
    check cf.count @c k
    add cf.add @c k
    add cf.addnx @c k
    add cf.del @c k
    add cf.insert @new ITEMS k
    add cf.insertnx @new ITEMS k
    add cf.reserve @new 100
    check cf.info @c
    check cf.compact @c
    manage cf.scandump @c 0
    manage cf.scandump a:c $ITERATOR => no dump has this iterator
    manage cf.loadchunk @new 1 x
    manage renamenx @f @new
    manage copy @f @g REPLACE
    check memory usage @f
    add eval return(redis.call('bf.add',KEYS[1],'k')) 1 @f
    manage eval return(redis.call('del','@f')) 1 a:f => :1
    check eval return(redis.call('bf.exists','@f','k')) 1 a:f => :1
    check eval_ro return(#KEYS) 2 @f @g => :2
    check evalsha 7cfec76a455ca959404ecddeea974929dc72f3fe 1 @f => :1
    check evalsha_ro 7cfec76a455ca959404ecddeea974929dc72f3fe 1 @f => :1
    check script flush
    check module list
    check role
    manage del @f @g
    manage unlink @f @g
    check exists @f @g => :2
    check type @f
    manage rename @f @g
    check keys * => *3
    check scan 0 COUNT 3 => $1\r\n0\r\n*3
    check dbsize => :3
    manage flushdb
    manage flushall
    manage expire @f 100
    manage pexpire @f 0
    manage expireat @f 1
    manage pexpireat @f 1
    check ttl @f
    check pttl @f
    check expiretime @f
    check pexpiretime @f
    manage persist @f
    check multi; bf.exists @f k; keys *; exec => *3
    manage multi; flushall; bf.add @new k; exec
    check multi; discard
    check ping
    check echo x
    check hello 2
    check select 0
    check client id
    check info => db0:keys=3
    check command count
    check config get *
    check cluster slots
    check readonly
    check readwrite
    check asking
    manage save
    operator bgsave";

/// These reach no filter, and would change or end the connection.
const ABOUT_THE_CONNECTION: [&str; 2] = ["auth", "quit"];

type Ask = Box<dyn FnMut(&str) -> String>;

struct Case {
    right: &'static str,
    command: &'static str,
    reply: &'static str,
}

fn cases(table: &'static str) -> impl Iterator<Item = Case> {
    table.split("\n    ").skip(1).map(|line| {
        let (right, rest) = line.split_once(' ').unwrap();
        let (command, reply) = rest.split_once(" => ").unwrap_or((rest, ""));
        Case { right, command, reply }
    })
}

#[track_caller]
fn assert_covers<'a>(table: &'static str, known: impl Iterator<Item = &'a str>) {
    let commands = cases(table).flat_map(|case| case.command.split("; "));
    let covered = commands.filter_map(|it| it.split(' ').next()).chain(ABOUT_THE_CONNECTION);
    assert_eq!(BTreeSet::from_iter(known), covered.collect(), "each command needs a case");
}

/// A server on which the other team has filters, an export, an import and a mirror.
struct Scene {
    server: Server,
    operator: Connection,
    ids: Vec<(&'static str, String)>,
}

impl Scene {
    fn new() -> Self {
        let users = RIGHTS.map(|right| user(right, "a:", right)).concat();
        let server = start(&format!("sync = 'os'\nsnapshot_interval = 0\n{}{users}", teams()));
        let mut operator = log_in(&server, "op");
        create_filters(&mut operator, "b:");
        let mut id = |command| operator.ask(command).split_whitespace().nth(2).unwrap().to_owned();
        let (export, import) = (id("export b:f"), id("import b:in 1"));
        let iterator =
            (((1 << 26) | (export.parse::<u64>().unwrap() % (1 << 26))) << 26).to_string();
        let mirror = id("mirror-call b:g open 99999999");
        let ids = vec![
            ("$EXPORT", export),
            ("$IMPORT", import),
            ("$ITERATOR", iterator),
            ("$MIRROR", mirror),
        ];
        Self { server, operator, ids }
    }

    /// All that can be seen of the other team's filters, their counters too.
    fn view(&mut self) -> String {
        let all = ["list b:", "info b:f", "info b:g", "info b:c"].map(|it| self.operator.ask(it));
        all.join("\n").lines().filter(|line| !line.starts_with("log_bytes")).collect()
    }

    fn walk(&mut self, table: &'static str, connect: impl Fn(&Server, &str) -> Ask) {
        let (before, mut users) = (self.view(), RIGHTS.map(|right| connect(&self.server, right)));
        for Case { right, command, reply: expected } in cases(table) {
            self.operator.names().iter().filter(|it| it.starts_with("a:")).for_each(|name| {
                self.operator.done(&format!("drop {name}"));
            });
            create_filters(&mut self.operator, "a:");
            let command =
                self.ids.iter().fold(command.to_owned(), |it, (id, value)| it.replace(id, value));
            let (own, least) =
                (command.replace('@', "a:"), RIGHTS.iter().position(|it| *it == right));
            for (at, _) in command.match_indices('@') {
                let (head, tail) = command.split_at(at);
                let other = format!("{head}b:{}", &tail[1..]).replace('@', "a:");
                assert_mentions(&users[2](&other), &["no permissions to access filter b:"]);
            }
            for too_low in &mut users[..least.unwrap_or(RIGHTS.len())] {
                assert_mentions(&too_low(&own), &["no permissions to run this command"]);
            }
            if let Some(least) = least {
                let reply = users[least](&own).replace("Bad arguments: text cannot carry", "");
                let shows_other =
                    ["b:f", "b:g", "b:c", "98, 58"].iter().any(|it| reply.contains(it));
                let is_refused = ["no permissions", "wrong number", "Bad arg"]
                    .iter()
                    .any(|it| reply.contains(it));
                assert!(!shows_other && !is_refused && reply.contains(expected), "{own}: {reply}");
            }
            assert_eq!(self.view(), before, "{command}");
        }
    }
}

fn create_filters(operator: &mut Connection, prefix: &str) {
    for (name, options) in [("f", ""), ("g", " mirror=1s"), ("c", " kind=cuckoo")] {
        operator.done(&format!("create {prefix}{name} capacity=100{options}"));
        operator.ask(&format!("set {prefix}{name} k"));
    }
}

fn over_resp(server: &Server, user: &str, verb: &'static str) -> Ask {
    let mut connection = log_in_to_redis(server, user);
    Box::new(move |all| all.split("; ").map(|it| connection.call(&format!("{verb}{it}"))).collect())
}

#[test]
fn no_text_command_reaches_past_a_users_prefixes() {
    let mut scene = Scene::new();
    let help = scene.operator.ask("help");
    let names = help.lines().filter_map(|line| line.split([' ', '|']).next());
    assert_covers(OWN_COMMANDS, names.filter(|it| !["START", "END"].contains(it)));
    scene.walk(OWN_COMMANDS, |server, user| {
        let mut connection = log_in(server, user);
        Box::new(move |command| connection.ask(command))
    });
}

#[test]
fn no_binary_command_reaches_past_a_users_prefixes() {
    Scene::new().walk(OWN_COMMANDS, |server, user| {
        let client = Client::connect(format!("{user}:{user}-secret@{}", server.address())).unwrap();
        Box::new(move |command| format!("{:?}", client.command(command.split(' '))))
    });
}

#[test]
fn no_redis_command_reaches_past_a_users_prefixes() {
    let mut scene = Scene::new();
    let list = log_in_to_redis(&scene.server, "op").call("COMMAND LIST");
    let names = list.lines().filter(|line| !line.starts_with(['*', '$']));
    assert_covers(REDIS_COMMANDS, names.filter(|name| *name != "maybed"));
    scene.walk(REDIS_COMMANDS, |server, user| over_resp(server, user, ""));
    Scene::new().walk(OWN_COMMANDS, |server, user| over_resp(server, user, "MAYBED "));
}

#[test]
fn what_covers_all_filters_covers_all_of_a_users_own() {
    let server = start(&format!("{}{}", teams(), user("two", "a: c:", "manage")));
    let mut operator = log_in(&server, "op");
    ["a:", "b:", "c:"].iter().for_each(|prefix| create_filters(&mut operator, prefix));
    let two = Client::connect(format!("two:two-secret@{}", server.address())).unwrap();
    let own = ["a:c", "a:f", "a:g", "c:c", "c:f", "c:g"].map(Vec::from);
    assert_eq!(two.which("", "k").unwrap(), own);
    assert_eq!(two.stats().unwrap().number("filters"), Some(6));
    two.flush().unwrap();
    let results = ["b:f", "c:f"].map(|name| operator.info(name, "last_snapshot_result"));
    assert_eq!(results, ["none", "ok"]);
    log_in_to_redis(&server, "two").call("FLUSHALL");
    assert_eq!(operator.names(), ["b:c", "b:f", "b:g"]);
}

#[test]
fn a_refused_check_leaves_its_neighbours_in_a_pipeline_alone() {
    let server = start(&teams());
    ["a:", "b:"].iter().for_each(|prefix| create_filters(&mut log_in(&server, "op"), prefix));
    assert_neighbours_are_answered(&mut log_in(&server, "ann"), "a:f", "a:g");
}

/// Both filters hold the key `k`.
pub fn assert_neighbours_are_answered(ann: &mut Connection, first: &str, second: &str) {
    ann.send(format!("c {first} k\nc b:f k\nc {second} other\nc b:none k\nc {second} k\n"))
        .unwrap();
    let replies = [(); 5].map(|()| ann.read_text().unwrap());
    assert_eq!([&replies[0], &replies[2], &replies[4]], ["Yes\n", "No\n", "Yes\n"]);
    assert_mentions(&replies[1], &["Client Error", "no permissions to access filter b:f"]);
    assert_eq!(replies[1].replace("b:f", "b:none"), replies[3]);
}

#[test]
fn a_rebuild_across_teams_is_for_operators() {
    let server = start(&teams());
    let (mut operator, mut ann) = (log_in(&server, "op"), log_in(&server, "ann"));
    operator.done("create b:live");
    operator.done("rebuild b:live a:next");
    operator.done("create a:live");
    operator.done("rebuild a:live b:next capacity=1 grow=0");
    let mut said = String::new();
    for command in
        ["promote a:next force=1", "drop a:next", "drop a:live", "reset a:live", "expire a:live 1h"]
    {
        said += &ann.refused(command);
    }
    said += &ann.refused(&format!("bulk a:live {}", crate::harness::keys(0..1000)));
    said += &(ann.ask("info a:next") + &ann.ask("info a:live"));
    assert!(!said.contains("b:"), "{said}");
    let mut redis = log_in_to_redis(&server, "ann");
    for command in ["FLUSHALL", "DEL a:live", "MAYBED promote a:next force=1"] {
        assert!(redis.call(command).starts_with("-NOPERM "), "{command}");
        let replies = ["MULTI", "EXISTS a:live a:next", command, "EXEC"].map(|it| redis.call(it));
        assert!(replies[3].starts_with("*2\r\n:2\r\n-NOPERM "), "{replies:?}");
    }
    assert_eq!(operator.names(), ["a:live", "a:next", "b:live", "b:next"]);
}

#[test]
fn a_rebuild_under_another_name_leaves_the_teams_other_requests_alone() {
    let server = start(&teams());
    let (mut operator, mut redis) = (log_in(&server, "op"), log_in_to_redis(&server, "ann"));
    operator.done("create a:f");
    operator.done("rebuild a:f b:next");
    assert_eq!(log_in(&server, "ann").ask("create a:f"), "Exists");
    let replies = ["MULTI", "BF.ADD a:f k", "KEYS *", "EXEC"].map(|it| redis.call(it));
    assert_eq!(replies[3], "*2\r\n:1\r\n*1\r\n$3\r\na:f\r\n");
    assert_eq!(redis.call("EVAL return(redis.call('bf.add',KEYS[1],'l')) 1 a:f"), ":1\r\n");
    operator.done("promote b:next");
    assert_eq!(operator.ask("multi a:f k l"), "Yes Yes");
}

#[test]
fn a_user_sees_only_its_own_filters_over_http() {
    let server = start(&teams());
    ["a:", "b:"].iter().for_each(|prefix| create_filters(&mut log_in(&server, "op"), prefix));
    // These are ann:ann-secret, op:op-secret and ann:op-secret.
    let [ann, op, wrong] = ["YW5uOmFubi1zZWNyZXQ=", "b3A6b3Atc2VjcmV0", "YW5uOm9wLXNlY3JldA=="];
    let get = |path, login| server.get_with(path, &format!("Authorization: Basic {login}"));
    for path in ["/metrics", "/filters.json", "/filters.json?search=b", "/status.json"] {
        assert_eq!([server.get(path).status, get(path, wrong).status], [401; 2]);
        let page = get(path, ann);
        assert!(page.status == 200 && !page.body.contains("b:"), "{}", page.body);
    }
    assert_mentions(&get("/metrics", op).body, &["a:f", "b:f", "maybed_commands"]);
    assert_eq!(get("/filters.json", ann).json()["filters"], 3);
    assert_eq!(get("/metrics", ann).metric(r#"maybed_filters{state="ready"}"#), 3.0);
    let memory = |login| get("/status.json", login).json()["memory_bytes"].as_u64().unwrap();
    assert!((1..=memory(op) / 2).contains(&memory(ann)));
}
