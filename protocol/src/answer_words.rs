//! Writes runs of Yes and No, in any protocol's words, without a branch on the answer.

use crate::{Answer, Answers, Error, Reply};

/// Every word is copied with this length, which takes one instruction.
const WORD_BYTES: usize = 16;
/// The same for four words in a row, which must fit.
const FOUR_BYTES: usize = 48;

/// A protocol's bytes for No and for Yes.
pub(crate) struct AnswerWords {
    words: [Padded<WORD_BYTES>; 2],
    /// The words of four answers, by their bits with the first lowest.
    fours: [Padded<FOUR_BYTES>; 16],
}

#[derive(Clone, Copy)]
struct Padded<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Padded<N> {
    const EMPTY: Self = Self { bytes: [0; N], len: 0 };

    const fn with(mut self, word: &[u8]) -> Self {
        self.bytes.split_at_mut(self.len).1.split_at_mut(word.len()).0.copy_from_slice(word);
        self.len += word.len();
        self
    }
}

impl AnswerWords {
    pub(crate) const fn new(no: &[u8], yes: &[u8]) -> Self {
        let mut fours = [Padded::EMPTY; 16];
        let mut cell = 0;
        while cell < 4 * fours.len() {
            let (bits, place) = (cell / 4, cell % 4);
            fours[bits] = fours[bits].with(if bits >> place & 1 == 1 { yes } else { no });
            cell += 1;
        }
        Self { words: [Padded::EMPTY.with(no), Padded::EMPTY.with(yes)], fours }
    }

    /// Appends a word for each answer. None may be a refusal.
    #[inline]
    pub(crate) fn write(&self, values: &[Answer], out: &mut Vec<u8>) {
        let (octets, rest) = values.as_chunks();
        if !octets.is_empty() {
            let mut end = out.len();
            out.resize(
                end + values.len() * self.words[0].len.max(self.words[1].len) + FOUR_BYTES,
                0,
            );
            let room = out.as_mut_slice();
            for bits in octets.iter().map(yes_bits).map(usize::from) {
                let fours = [&self.fours[bits % 16], &self.fours[bits / 16]];
                for (four, len) in fours.map(|four| (&four.bytes, four.len)) {
                    room[end..end + FOUR_BYTES].copy_from_slice(four);
                    end += len;
                }
            }
            out.truncate(end);
        }
        for value in rest {
            let word = &self.words[usize::from(*value == Answer::Yes)];
            let end = out.len() + word.len;
            out.extend_from_slice(&word.bytes);
            out.truncate(end);
        }
    }

    /// Appends a word for each answer, and what `refused` writes for each refusal.
    #[inline]
    pub(crate) fn write_with_refusals(
        &self,
        answers: &Answers,
        out: &mut Vec<u8>,
        refused: impl Fn(&Error, &mut Vec<u8>),
    ) {
        let Some(error) = answers.first_refusal() else { return self.write(&answers.values, out) };
        for &value in &answers.values {
            match value {
                Answer::Refused => refused(&error, out),
                _ => self.write(&[value], out),
            }
        }
    }

    /// Appends exactly `commands` replies, whatever `reply` is.
    #[inline]
    pub(crate) fn write_each(
        &self,
        commands: usize,
        reply: &Reply,
        out: &mut Vec<u8>,
        refused: impl Fn(&Error, &mut Vec<u8>),
        failed: impl Fn(&Error, &mut Vec<u8>),
    ) {
        match reply {
            Reply::Answers(answers) if answers.values.len() == commands => {
                self.write_with_refusals(answers, out, refused);
            }
            _ => {
                let error = reply.failure();
                (0..commands).for_each(|_| failed(&error, out));
            }
        }
    }
}

/// A bit for each answer, the first lowest. None may be a refusal.
#[inline(always)]
pub(crate) fn yes_bits(octet: &[Answer; 8]) -> u8 {
    // The product gathers the lowest bit of every byte in the top byte.
    let bytes = u64::from_le_bytes(octet.map(|value| value as u8));
    (bytes.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
}

impl Answers {
    /// Why a key was refused, if one was.
    #[inline]
    pub(crate) fn first_refusal(&self) -> Option<Error> {
        // A fold has no early exit, so it is vectorised.
        let refused =
            self.values.iter().fold(false, |any, &value| any | (value == Answer::Refused));
        self.refusal.clone().or_else(|| refused.then(Error::mismatched_reply))
    }
}

impl Reply {
    /// The error to show for a reply that is not what its request calls for.
    #[cold]
    pub(crate) fn failure(&self) -> Error {
        match self {
            Self::Error(error) | Self::Answers(Answers { refusal: Some(error), .. }) => {
                error.clone()
            }
            _ => Error::mismatched_reply(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_run_of_answers_is_its_words_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for words in [["No ", "Yes "], ["0123456789", "abcdefghij"]] {
            let table = AnswerWords::new(words[0].as_bytes(), words[1].as_bytes());
            for count in 0..200 {
                let values: Vec<_> = (0..count).map(|_| Answer::from(random.bool())).collect();
                let mut out = b"before".to_vec();
                table.write(&values, &mut out);
                let expected: String = values.iter().map(|&value| words[value as usize]).collect();
                assert_eq!(String::from_utf8(out).unwrap(), format!("before{expected}"));
            }
        }
    }
}
