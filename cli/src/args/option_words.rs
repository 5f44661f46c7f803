//! Options that are written as in the text protocol, such as `prob=0.001`, beside flags.

use anyhow::ensure;
use maybed_protocol::Options;

/// Adds the words to the options that flags gave. An option that is given twice is refused, since
/// one of its values would be ignored.
pub fn combine(mut options: Options, words: &[String]) -> anyhow::Result<Options> {
    for word in words {
        let count = options.to_words().len();
        options.set(word)?;
        let name = word.split_once('=').map_or(&**word, |(name, _)| name);
        ensure!(options.to_words().len() > count, "the option {name} is given twice");
    }
    Ok(options)
}
