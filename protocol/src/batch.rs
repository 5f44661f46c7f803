//! Joins neighbouring key commands, whatever they do and on whichever filters, into one
//! [`Request::Batch`]. What a request costs besides its keys is then paid once.

use maybed_types::is_same_name;

use crate::{
    Answer, Keys, MAX_COALESCED_COMMANDS, MAX_NAME_BYTES, Outcome, OutcomeReader, Reply, Request,
    Span,
};

/// A command with more keys than this gains nothing in a batch. Nor does a longer run of commands
/// that differ only in their key, which the codecs make into one request.
pub(crate) const MAX_KEYS: usize = 64;
/// A batch ends once it has this many names and keys.
const MAX_WORDS: usize = 4096;
/// Other commands may end a batch at once, so it gets room for many only once it has this many.
const FEW_COMMANDS: usize = 16;

/// One command of a batch. `V` is what its verb means to its codec.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Command<V> {
    pub verb: V,
    /// Its answers are sent as a list, even if there is only one.
    pub is_list: bool,
    pub key_count: u16,
    /// Where it ends in the input.
    pub end: u32,
}

impl<V> Command<V> {
    #[inline]
    pub fn with<W>(&self, verb: W) -> Command<W> {
        Command { verb, is_list: self.is_list, key_count: self.key_count, end: self.end }
    }
}

/// Marks the name and keys of the key command at an offset, and returns its verb, whether it takes
/// a list of keys, and where it ends. It gives `None` for anything else, and may for any command
/// that has more than [`MAX_KEYS`].
pub(crate) trait Parse<V>: Fn(usize, &mut Vec<Span>) -> Option<(V, bool, usize)> {}

impl<V, F: Fn(usize, &mut Vec<Span>) -> Option<(V, bool, usize)>> Parse<V> for F {}

/// The commands at the start of some input, and their words.
pub(crate) struct Gathered<V> {
    commands: Vec<Command<V>>,
    first_word: usize,
    end: usize,
}

/// The codec has found key commands up to `consumed`, and marked their words in `spans`. If they
/// are few and others follow, this finds them all.
#[inline]
pub(crate) fn gather<V: Copy + PartialEq>(
    input: &[u8],
    consumed: usize,
    spans: &mut Vec<Span>,
    parse: impl Parse<V>,
) -> Option<Gathered<V>> {
    let first_word = spans.len();
    if first_word > MAX_KEYS || consumed == input.len() {
        return None;
    }
    let most = (input.len() / consumed).min(MAX_COALESCED_COMMANDS);
    let (mut commands, mut end) = (Vec::with_capacity(FEW_COMMANDS), 0);
    let (mut last_verb, mut last_name, mut repeats) = (None, &input[..0], 0);
    while commands.len() < MAX_COALESCED_COMMANDS && spans.len() < MAX_WORDS && repeats < MAX_KEYS {
        let words = spans.len();
        let parsed = parse(end, spans).filter(|_| {
            (2..=MAX_KEYS + 1).contains(&(spans.len() - words))
                && spans[words].len() <= MAX_NAME_BYTES
        });
        let Some((verb, is_list, next)) = parsed else {
            spans.truncate(words);
            break;
        };
        let key_count = (spans.len() - words - 1) as u16;
        if commands.len() == FEW_COMMANDS {
            commands.reserve(most.saturating_sub(FEW_COMMANDS));
        }
        commands.push(Command { verb, is_list, key_count, end: next as u32 });
        let name = &input[spans[words].start as usize..spans[words].end as usize];
        let is_repeat = !is_list && is_same_name(name, last_name) && Some(verb) == last_verb;
        repeats = if is_repeat { repeats + 1 } else { 0 };
        (last_verb, last_name, end) = (Some(verb), name, next);
    }
    if end <= consumed {
        spans.truncate(first_word);
        return None;
    }
    commands.shrink_to_fit();
    Some(Gathered { commands, first_word, end })
}

impl<V> Gathered<V> {
    /// The bytes that it takes, its request, and what is needed to render the reply.
    #[inline]
    pub fn finish<'a>(
        self,
        input: &'a [u8],
        spans: &'a [Span],
        request: impl Fn(&Command<V>, &'a [u8], Keys<'a>) -> Request<'a>,
    ) -> (usize, Request<'a>, Vec<Command<V>>) {
        let (words, mut next) = (Keys::new(input, spans), self.first_word);
        let requests = self.commands.iter().map(|command| {
            let name = next;
            next += 1 + usize::from(command.key_count);
            request(command, words.get(name).unwrap_or_default(), words.slice(name + 1..next))
        });
        (self.end, Request::Batch(requests.collect()), self.commands)
    }
}

/// Keeps the first `count` commands, and returns the bytes that they take.
pub(crate) fn truncate<V>(commands: &mut Vec<Command<V>>, count: usize) -> usize {
    commands.truncate(count);
    commands.last().map_or(0, |last| last.end as usize)
}

/// Renders a reply for each command, whatever `reply` is. `answered` gets the answers to one list,
/// or to neighbouring single-key commands that are `rendered_alike`.
#[inline]
pub(crate) fn render<V>(
    commands: &[Command<V>],
    reply: &Reply,
    out: &mut Vec<u8>,
    rendered_alike: impl Fn(&V, &V) -> bool,
    answered: impl Fn(&Command<V>, &[Answer], &mut Vec<u8>),
    other: impl Fn(&Command<V>, &Reply, &mut Vec<u8>),
) {
    let key_count = |command: &Command<V>| usize::from(command.key_count);
    let mut outcomes = OutcomeReader::new(reply, commands.iter().map(key_count));
    let may_join = outcomes.has_only_answers();
    let joins = |one: &Command<V>, next: &Command<V>| {
        may_join && !one.is_list && !next.is_list && rendered_alike(&one.verb, &next.verb)
    };
    for joined in commands.chunk_by(joins) {
        match outcomes.next(joined.len() * key_count(&joined[0])) {
            Outcome::Answered(answers) => answered(&joined[0], answers, out),
            Outcome::Other(reply) => other(&joined[0], reply, out),
        }
    }
}
