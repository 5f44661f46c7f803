//! A script's text, and the flags that its first line may give.

use maybed_types::excerpt;

const MAX_BYTES: usize = 64 << 10;

/// A script's text, whose first line is understood.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    text: &'a [u8],
    /// Where the Lua begins. The line feed after the flags stays, so lines keep their numbers.
    start: usize,
    forbids_writes: bool,
}

impl<'a> Source<'a> {
    /// The error is a line for the caller.
    pub fn new(text: &'a [u8]) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a script has at most {MAX_BYTES} bytes"));
        }
        let mut source = Self { text, start: 0, forbids_writes: false };
        if !text.starts_with(b"#!") {
            return Ok(source);
        }
        source.start = memchr::memchr(b'\n', text).ok_or("Invalid script shebang")?;
        let mut words =
            text[..source.start].split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        if let Some(engine) = words.next().filter(|engine| engine != b"#!lua") {
            return Err(format!("Unexpected engine in script shebang: {}", excerpt(engine)));
        }
        for option in words {
            let unknown = || format!("Unknown lua shebang option: {}", excerpt(option));
            let flags = option.strip_prefix(b"flags=").ok_or_else(unknown)?;
            for flag in flags.split(|byte| *byte == b',') {
                match flag {
                    b"no-writes" => source.forbids_writes = true,
                    b"" | b"allow-oom" | b"allow-stale" | b"no-cluster" => {}
                    b"allow-cross-slot-keys" => {}
                    _ => {
                        return Err(format!(
                            "Unexpected flag in script shebang: {}",
                            excerpt(flag)
                        ));
                    }
                }
            }
        }
        Ok(source)
    }

    /// Whether it has the flag `no-writes`.
    pub fn forbids_writes(&self) -> bool {
        self.forbids_writes
    }

    pub(crate) fn text(&self) -> &'a [u8] {
        self.text
    }

    pub(crate) fn lua(&self) -> &'a [u8] {
        &self.text[self.start..]
    }
}
