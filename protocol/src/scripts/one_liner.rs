//! Scripts that only pass their words to one command, which is how clients without `BF.*` reach it.
//!
//! The codec reads a call of one as that command. It then needs no interpreter and no claim, is
//! joined to its neighbours, and if it is a check is answered by any node.

use crate::name::MAX_VERB_BYTES;

/// Anything longer is left to the interpreter.
const MAX_BYTES: usize = 256;

/// A script of the form `return redis.call('VERB', KEYS[1], ...)`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OneLiner {
    verb: [u8; MAX_VERB_BYTES],
    verb_bytes: u8,
    pub(crate) passed: Passed,
}

/// What follows `KEYS[1]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Passed {
    FirstArgument,
    SecondKey,
    AllArguments,
}

impl OneLiner {
    /// Takes only text that Lua would compile, and whose errors would be on its first line.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let rest = after(text, "return").filter(|rest| rest.starts_with(b" "))?;
        let rest = ["redis", "server"].iter().find_map(|name| after(rest, name))?;
        let [quote @ (b'\'' | b'"'), rest @ ..] = without_spaces(after(rest, ". call (")?) else {
            return None;
        };
        let is_in_verb = |byte: &&u8| byte.is_ascii_alphabetic() || **byte == b'.';
        let (word, rest) = rest.split_at(rest.iter().take_while(is_in_verb).count());
        let mut verb = [0; MAX_VERB_BYTES];
        verb.get_mut(..word.len())?.copy_from_slice(word);
        let rest = after(rest.strip_prefix(&[*quote])?, ", KEYS [ 1 ] ,")?;
        let (passed, rest) = [
            (Passed::FirstArgument, "ARGV [ 1 ] )"),
            (Passed::SecondKey, "KEYS [ 2 ] )"),
            (Passed::AllArguments, "unpack ( ARGV ) )"),
        ]
        .into_iter()
        .find_map(|(passed, tokens)| Some((passed, after(rest, tokens)?)))?;
        let is_whole = matches!(rest.trim_ascii(), b"" | b";") && text.len() <= MAX_BYTES;
        is_whole.then_some(Self { verb, verb_bytes: word.len() as u8, passed })
    }

    pub(crate) fn verb(&self) -> &[u8] {
        &self.verb[..self.verb_bytes.into()]
    }
}

/// What follows these tokens, which may have spaces before them.
fn after<'a>(text: &'a [u8], tokens: &str) -> Option<&'a [u8]> {
    tokens
        .split(' ')
        .try_fold(text, |rest, token| without_spaces(rest).strip_prefix(token.as_bytes()))
}

fn without_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| **byte == b' ').count()..]
}
