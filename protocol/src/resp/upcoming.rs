//! The filters that the next commands name, found without decoding those.

use super::framing::split_if;
use super::table::{self, Command, Grammar};
use crate::Span;

/// A longer command has other costs than finding its filter.
const MAX_WORDS: usize = 8;

/// See [`Decoder::upcoming_names`](crate::Decoder::upcoming_names).
pub(crate) fn upcoming_names<'a>(input: &'a [u8], most: usize, names: &mut Vec<&'a [u8]>) -> usize {
    let (mut spans, mut end) = (Vec::<Span>::with_capacity(MAX_WORDS), 0);
    let short = |word: &[u8], words| table::named(word).filter(|_| words <= MAX_WORDS);
    for _ in 0..most {
        let Some((command, next)) = split_if(input, end, &mut spans, short) else { break };
        names.extend(first_name(command, input, &spans));
        spans.clear();
        end = next;
    }
    end
}

/// `spans` marks the words after the command's own.
fn first_name<'a>(command: &Command, input: &'a [u8], spans: &[Span]) -> Option<&'a [u8]> {
    let word = |at: usize| spans.get(at).map(|it| &input[it.start as usize..it.end as usize]);
    match command.grammar {
        Grammar::Eval if word(1)? != b"0" => word(2),
        _ if command.last_name != 0 => word(0),
        _ => None,
    }
}
