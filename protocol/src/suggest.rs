//! The command that somebody probably meant, for the text protocol and the command line alike.

/// Words for the same thing. The first that is a command where it was typed is the one meant.
const SYNONYMS: &[&[&str]] = &[
    &["drop", "delete", "del", "rm", "destroy"],
    &["create", "new", "make", "reserve"],
    &["add", "set", "insert", "put"],
    &["bulk", "add", "madd"],
    &["check", "get", "exists", "contains", "has", "test", "lookup"],
    &["multi", "check", "mexists"],
    &["remove", "unset", "bulkunset"],
    &["list", "ls", "keys", "filters"],
    &["info", "describe", "show"],
    &["rename", "mv", "move"],
    &["reset", "empty", "truncate"],
    &["flush", "save"],
    &["stats", "status"],
    &["serve", "start", "run"],
    &["quit", "exit"],
];
/// No command is near a longer word.
const MAX_WORD_BYTES: usize = 32;

/// The one of `commands` that `word` is another word for, a misspelling of, or the start of.
pub fn suggest_command<'a>(word: &[u8], commands: &[&'a str]) -> Option<&'a str> {
    let word = str::from_utf8(word).ok().filter(|word| word.len() <= MAX_WORD_BYTES)?;
    let word = word.to_ascii_lowercase();
    let max_slips = match word.len() {
        0..=2 => 0,
        3..=6 => 1,
        _ => 2,
    };
    let command = |name: &&str| commands.iter().copied().find(|command| command == name);
    let synonyms =
        SYNONYMS.iter().filter_map(|words| Some((words, words.iter().find_map(command)?)));
    let synonyms = synonyms.flat_map(|(words, meant)| words.iter().map(move |word| (*word, meant)));
    let spellings = commands.iter().map(|name| (*name, *name)).chain(synonyms);
    let slips = spellings.map(|(spelling, meant)| (strsim::osa_distance(&word, spelling), meant));
    let nearest = slips.filter(|(slips, _)| *slips <= max_slips).min_by_key(|(slips, _)| *slips);
    let completed =
        || commands.iter().copied().find(|name| word.len() > 2 && name.starts_with(&word));
    nearest.map(|(_, meant)| meant).or_else(completed)
}
