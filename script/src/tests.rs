use maybed_types::Span;
use mlua::Lua;

use super::*;

const ALLOWANCE: Allowance =
    Allowance { time: Duration::from_secs(60), command_bytes: 1 << 20, reply_bytes: 1 << 20 };

/// Runs a script as a server does. Each command is answered with its number, and every
/// `waits_every`th has to wait. Returns the reply and the commands' last words.
fn run_with(text: &[u8], mut allowance: Allowance, waits_every: usize) -> (String, Vec<String>) {
    let spans = [Span::new(0, 1)];
    let (source, words) = (Source::new(text).expect("a valid text"), Keys::new(b"k", &spans));
    let invocation = Invocation { source, keys: words, arguments: words, is_resp3: false };
    let (mut run, sent) = (Run::new(invocation, &mut allowance), RefCell::new(Vec::new()));
    let carry_out = |words: Keys<'_>| {
        let last = words.iter().last().unwrap_or_default();
        sent.borrow_mut().push(String::from_utf8_lossy(last).into_owned());
        sent.borrow().len()
    };
    let answer = |number: usize, out: &mut Vec<u8>| {
        out.extend(format!(":{number}\r\n").bytes());
        Poll::Ready(())
    };
    let finished = loop {
        match run.attempt_briefly(&mut |words, out| match carry_out(words) {
            number if number % waits_every == 0 => Poll::Pending,
            number => answer(number, out),
        }) {
            Ok(finished) => break finished,
            Err(Unfinished::Waiting) => {
                run.supply(format!(":{}\r\n", sent.borrow().len()).as_bytes())
            }
            Err(Unfinished::TooLong) => {
                break run.finish(&mut |words, out| answer(carry_out(words), out));
            }
        }
    };
    (String::from_utf8_lossy(&finished.reply).into_owned(), sent.into_inner())
}

fn run(text: &str) -> String {
    run_with(text.as_bytes(), ALLOWANCE, usize::MAX).0
}

#[track_caller]
fn assert_fails(reply: &str, cause: &str, text: &str) {
    assert!(reply.starts_with("-ERR ") && reply.contains(cause), "{text}: {reply:.300}");
    assert_eq!(reply.matches(['\r', '\n']).count(), 2, "{text}");
}

#[test]
fn no_way_of_spending_time_outlasts_the_bound() {
    let sparse = "local t = {1, 2, 3, 4, [5] = 1, ".to_owned()
        + &(0..28).map(|power| format!("[{}] = 1", 5 << power)).collect::<Vec<_>>().join(",")
        + "} assert(#t > 1e8)";
    for text in [
        "while true do end",
        "local function f() return f() end f()",
        "while true do pcall(function() while true do end end) end",
        "local function f() while true do pcall(f) end end f()",
        "local function f() while true do end end while true do xpcall(f, f) end",
        "xpcall(error, function() while true do end end)",
        "return string.find(('a'):rep(99), ('a*'):rep(20) .. 'b')",
        "return ('a'):rep(99):match(('a-'):rep(20) .. 'b')",
        "return (('a'):rep(99):gsub(('a?'):rep(99) .. 'b', ''))",
        "for _ in ('('):rep(1e6):gmatch('%b()') do end",
        "return ('a'):rep(1e5):find('[' .. ('b'):rep(1e5) .. 'a]*c')",
        "while true do string.rep('', 2 ^ 31 - 1) end",
        "table.insert({}, -2 ^ 31, 1)",
        &format!("{sparse} table.remove(t, 1)"),
        "local s, t = ('a'):rep(1e6), {} for i = 1, 1e4 do t[i] = s end table.sort(t)",
        "table.sort({1, 2}, function() while true do end end)",
        "while true do redis.pcall() end",
    ] {
        let allowance = Allowance { time: Duration::from_millis(30), ..ALLOWANCE };
        assert_fails(&run_with(text.as_bytes(), allowance, 1).0, "used up its time", text);
    }
}

#[test]
fn memory_commands_replies_and_stacks_are_bounded() {
    for (text, cause) in [
        ("local s = 'a' while true do s = s .. s end", "MiB of memory"),
        (
            "while true do pcall(function(s) while true do s = s .. s end end, 'a') end",
            "MiB of memory",
        ),
        ("local t = {('a'):rep(1e5)} for i = 2, 1e9 do t[i] = t[1] .. i end", "MiB of memory"),
        ("local s, t = ('a'):rep(1e6), {} for i = 1, 34 do t[i] = s .. i end", "MiB of memory"),
        ("local s = ('a'):rep(1e5) while true do redis.pcall('x', s) end", "commands are too long"),
        (
            "local t = {('a'):rep(999)} for _ = 1, 60 do t = {t, t} end return t",
            "reply is too long",
        ),
        ("local t = {} t[1] = t return t", "nests at most"),
        ("local t = {} t.map = t return t", "nests at most"),
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("local function f() return (('a'):gsub('.', f)) end f()", "stack overflow"),
        ("local function f() table.sort({1, 2}, f) end f()", "stack overflow"),
        ("return ('a'):rep(1e5):find(('a?'):rep(1e5))", "too complex"),
        ("return unpack({}, 0, 2 ^ 31 - 1)", "too many results"),
        ("return unpack({}, -2 ^ 31, 2 ^ 31 - 1)", "too many results"),
        ("error(('a\\r\\n'):rep(1e5))", "on @user_script:1."),
        (&format!("return {}1", "(".repeat(9999)), "Error compiling"),
    ] {
        assert_fails(&run(text), cause, text);
    }
}

#[test]
fn a_tables_hash_part_is_bounded_and_its_array_is_not() {
    let colliding = "local t = {} for i = 0, 65536 do
        local h = i % 8 t[2 ^ 52 + h * 2 ^ 32 + ((i - h) / 8 + 1) * 131071 - h] = true
    end return 1";
    let fill =
        |count, key| format!("local t = {{}} for i = 1, {count} do t[{key}] = 1 end return 1");
    let caught = format!("pcall(function() {colliding} end) return 1");
    for text in [colliding, &caught, &fill(8193, "'k' .. i")] {
        assert_fails(&run(text), "over 8192 entries", text);
    }
    assert_eq!(run(&fill(8192, "'k' .. i")), ":1\r\n");
    assert_eq!(run(&fill(200_000, "i")), ":1\r\n");
    // A constructor makes its nodes at once, and an array that has become sparse moves into them.
    let sparse = "local t = {} for i = 1, 2 ^ 17 do t[i] = i % 4 == 0 end
        for i = 1, 2 ^ 17 do t[i] = t[i] or nil end t.k = 1 return 1";
    for text in [sparse, &format!("local t = {{{}}} return 1", "k=1,".repeat(9000))] {
        assert_fails(&run(text), "over 8192 entries", &text[..40]);
    }
}

#[test]
fn a_string_or_an_array_may_have_the_size_of_too_many_nodes() {
    // A node has 40 bytes, and a string 25 more than its length.
    for length in [655_335, 655_360, 1_310_695, 2_621_415] {
        for byte in [0, 4, b'a'] {
            let text = format!(
                "local s = string.char({byte}):rep({length} - 1) .. '\\0' return #(s .. s):sub(2, #s + 1)"
            );
            assert_eq!(run(&text), format!(":{length}\r\n"), "{text}");
        }
    }

    // So many values take as many bytes as 16,384 nodes.
    let (spans, mut allowance) = (vec![Span::new(0, 1); 40_960], ALLOWANCE);
    let (source, keys) = (Source::new(b"return #ARGV").expect("it is short"), Keys::default());
    let invocation =
        Invocation { source, keys, arguments: Keys::new(b"k", &spans), is_resp3: false };
    let finished = Run::new(invocation, &mut allowance).finish(&mut |_, _| Poll::Ready(()));
    assert_eq!(finished.reply, b":40960\r\n");
}

#[test]
fn a_script_gets_all_of_its_words_or_does_not_run() {
    let spans = Vec::from_iter((0..200).map(|index| Span::new(0, index % 4)));
    let lists = [Keys::default(), Keys::new(b"a\0\xff", &spans)];
    let (lua, watch) = (Lua::new(), bounds::Watch::default());
    let (keys, arguments) = words::arrays(&lua, &watch, lists).expect("it has time");
    let got = arguments.sequence_values::<mlua::BString>().flatten();
    assert!(keys.is_empty() && got.eq(lists[1].iter()));

    watch.begin(Instant::now());
    assert!(words::arrays(&lua, &watch, lists).is_err());

    let allocator = allocator::Allocator::of(&lua).expect("it has memory");
    for (room_bytes, fits) in [(0, false), (1000, false), (100_000, true)] {
        watch.begin(Instant::now() + ALLOWANCE.time);
        let outcome = allocator.guarded(&watch, room_bytes, || words::arrays(&lua, &watch, lists));
        assert_eq!(outcome.ok().map(|(_, arguments)| arguments.raw_len()), fits.then_some(200));
    }
}

#[test]
fn a_command_takes_about_as_many_words_as_unpack_gives() {
    let call = |count| {
        run(&format!(
            "local t = {{}} for i = 1, {count} do t[i] = 'k' end return redis.call(unpack(t))"
        ))
    };
    assert_eq!(call(7950), ":1\r\n");
    for count in 7980..8001 {
        let reply = call(count);
        assert!(reply == ":1\r\n" || reply.starts_with("-ERR "), "{reply}");
    }
}

/// Lua reports a stack that gets no memory as one that is too deep.
#[test]
fn a_stack_that_outgrows_a_brief_attempt_gets_a_longer_one() {
    for filler_bytes in (0..BRIEF_BYTES).step_by(BRIEF_BYTES / 16) {
        let text = format!(
            "local filler = ('x'):rep({filler_bytes})
             return select('#', select(2, pcall(string.byte, ('x'):rep(7000), 1, -1)))"
        );
        // A thread's interpreter keeps its stack.
        let reply = std::thread::spawn(move || run(&text)).join().expect("it does not panic");
        assert_eq!(reply, ":7000\r\n", "beside {filler_bytes} bytes");
    }
}

#[test]
fn a_script_reaches_no_file_system_or_bytecode() {
    let names = "os io debug package require module dofile loadfile load loadstring getfenv setfenv \
                 collectgarbage gcinfo newproxy print coroutine";
    for name in names.split_whitespace() {
        assert_fails(&run(&format!("return {name}")), "nonexistent global", name);
    }
    assert_eq!(run("return string.dump or ('').dump or table.foreachi or ('').gfind"), "$-1\r\n");
    let lua = Lua::new();
    let bytecode = lua.load("return 1").into_function().expect("it is Lua").dump(false);
    assert_fails(&run_with(&bytecode, ALLOWANCE, 1).0, "binary chunk", "bytecode");
}

#[test]
fn no_script_changes_what_the_next_one_sees() {
    for library in
        ["_G", "redis", "string", "table", "math", "getmetatable('')", "getmetatable(_G)"]
    {
        for change in
            ["L.x = 1", "rawset(L, 'x', 1)", "table.insert(L, 1, 1)", "setmetatable(L, {})"]
        {
            let text = format!("local L = {library} {change}");
            assert_fails(&run(&text), "", &text);
        }
    }
    assert_fails(&run("KEYS = 1"), "readonly", "KEYS");
    assert_eq!(run("KEYS[1], ARGV.x = 1, 1 math.randomseed(1)"), "$-1\r\n");
    assert_eq!(run("return {KEYS[1], ARGV.x}"), "*1\r\n$1\r\nk\r\n");
    let after_seeding = || run("math.randomseed(1)") + &run("return math.random(1e9)");
    assert_ne!(after_seeding(), after_seeding());
}

#[test]
fn every_command_runs_once_however_many_attempts_it_takes() {
    let text = b"local sum = 0
        for i = 1, 20 do
            sum = sum + redis.call('x', math.random()) + select(2, pcall(redis.call, 'x', i))
            if i == 15 then local _ = ('a'):rep(1e6) end
        end
        return sum";
    for waits_every in [1, 3, usize::MAX] {
        let (reply, sent) = run_with(text, ALLOWANCE, waits_every);
        assert_eq!((reply.as_str(), sent.len(), sent[39].as_str()), (":820\r\n", 40, "20"));
    }
    let (reply, sent) =
        run_with(b"redis.call(tostring({})) local _ = ('a'):rep(1e6)", ALLOWANCE, 9);
    assert_fails(&reply, "addresses of its tables", "an address");
    assert_eq!(sent.len(), 1);
}

#[test]
fn the_library_agrees_with_luas_own() {
    const PIECES: &str =
        "a b . %a %d %S [ab] [^a] [a-c] []] [%d-] * + - ? ( ) () %1 ^ $ %b() %f[%w] % [ %( 1";
    let (lua, pieces) = (Lua::new(), Vec::from_iter(PIECES.split(' ')));
    let mut matches = 0;
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pattern: String =
            (0..random.usize(..6)).filter_map(|_| random.choice(&pieces).copied()).collect();
        let subject: String = (0..random.usize(..9))
            .filter_map(|_| random.choice("aaab1 ()]^".as_bytes()))
            .map(|byte| char::from(*byte))
            .collect();
        let at = random.i32(-3..8);
        let text = format!(
            "local s, p, out, t = '{subject}', '{pattern}', {{}}, {{3, 1, 2}}
            local function note(ok, ...)
                for i = 1, ok and select('#', ...) or 0 do out[#out + 1] = tostring((select(i, ...))) end
                out[#out + 1] = tostring(ok)
            end
            note(pcall(s.find, s, p, {at})) note(pcall(s.find, s, p, 1, true))
            if p:find('[%^%$%*%+%?%.%(%[%%%-]') and pcall(s.find, s, p) and pcall(s.gsub, s, p, '%1') then
                note(pcall(s.match, s, p, {at})) note(pcall(s.gsub, s, p, '<%1%0%%>'))
                note(pcall(s.gsub, s, p, {{a = 1, b = false}}, {at})) note(pcall(s.gsub, s, p, s.upper))
                note(pcall(function() for a, b in s:gmatch(p) do note(true, a, b) end end))
            end
            table.sort(t) note(true, table.remove(t, {at})) table.insert(t, {at}, 9) note(true, unpack(t, -3, 9))
            return table.concat(out, '|')"
        );
        let expected: String = lua.load(&text).eval().expect("the script catches its errors");
        assert_eq!(
            run(&text),
            format!("${}\r\n{expected}\r\n", expected.len()),
            "seed {seed}: {text}"
        );
        matches += usize::from(expected.contains('<'));
    }
    assert!(matches > 300, "{matches}");
}
