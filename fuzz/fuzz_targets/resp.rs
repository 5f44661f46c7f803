#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    maybed_fuzz::converse(b"*", data);
    maybed_fuzz::converse(b"PING\r\n", data);
    // Few mutations keep the lengths right, so lines of words are framed to reach the commands.
    let mut framed = Vec::new();
    for line in data.split(|&byte| byte == b'\n') {
        let words: Vec<_> = line.split(|&byte| byte == b' ').collect();
        framed.extend(format!("*{}\r\n", words.len()).bytes());
        for word in words {
            framed.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
    }
    maybed_fuzz::converse(b"", &framed);
});
