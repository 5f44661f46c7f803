#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // The space picks the text codec and is otherwise ignored.
    let output = maybed_fuzz::converse(b" ", data);
    let output = String::from_utf8(output).expect("replies are UTF-8");
    assert!(output.chars().all(|character| character == '\n' || !character.is_control()));
});
