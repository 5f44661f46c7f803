//! Numbered keys, added and checked in bulk over the text protocol.

use super::Connection;

const KEYS_PER_COMMAND: usize = 2000;

pub fn key(number: u64) -> String {
    format!("key-{number}")
}

/// The keys with these numbers, with spaces between them.
pub fn keys(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(key).collect::<Vec<_>>().join(" ")
}

/// The keys with these numbers, as a key file.
pub fn lines(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(|number| key(number) + "\n").collect()
}

impl Connection {
    /// Adds the keys, and returns how many were new.
    #[track_caller]
    pub fn add(&mut self, name: &str, numbers: impl IntoIterator<Item = u64>) -> usize {
        self.answers("bulk", name, numbers).iter().filter(|(_, yes)| *yes).count()
    }

    /// Removes the keys, and returns how many were removed.
    #[track_caller]
    pub fn remove(&mut self, name: &str, numbers: impl IntoIterator<Item = u64>) -> usize {
        self.answers("bulkunset", name, numbers).iter().filter(|(_, yes)| *yes).count()
    }

    /// How many of the keys get Yes.
    #[track_caller]
    pub fn hits(&mut self, name: &str, numbers: impl IntoIterator<Item = u64>) -> usize {
        self.answers("multi", name, numbers).iter().filter(|(_, yes)| *yes).count()
    }

    #[track_caller]
    pub fn assert_holds(&mut self, name: &str, numbers: impl IntoIterator<Item = u64>) {
        let answers = self.answers("multi", name, numbers);
        let lost: Vec<_> = answers.iter().filter(|(_, yes)| !yes).map(|(n, _)| key(*n)).collect();
        assert!(lost.is_empty(), "{name} says No to {} keys, first {}", lost.len(), lost[0]);
    }

    #[track_caller]
    fn answers(
        &mut self,
        command: &str,
        name: &str,
        numbers: impl IntoIterator<Item = u64>,
    ) -> Vec<(u64, bool)> {
        let mut answers = Vec::new();
        for numbers in Vec::from_iter(numbers).chunks(KEYS_PER_COMMAND) {
            let reply = self.ask(&format!("{command} {name} {}", keys(numbers.iter().copied())));
            let words: Vec<_> = reply.split(' ').collect();
            let sound = words.iter().all(|word| ["Yes", "No"].contains(word));
            assert!(sound && words.len() == numbers.len(), "{command} {name} got {reply:.200}");
            answers
                .extend(numbers.iter().zip(words).map(|(number, word)| (*number, word == "Yes")));
        }
        answers
    }
}
