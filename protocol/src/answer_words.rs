//! Writes runs of Yes and No, in any protocol's words, without a branch on the answer.

use crate::{Answer, Answers, Error, Reply};

/// Every word is copied with this length, which takes one instruction.
const PADDED_BYTES: usize = 16;

/// A protocol's bytes for No and for Yes.
pub(crate) struct AnswerWords {
    padded: [[u8; PADDED_BYTES]; 2],
    lengths: [usize; 2],
}

impl AnswerWords {
    pub(crate) const fn new(no: &[u8], yes: &[u8]) -> Self {
        let mut padded = [[0; PADDED_BYTES]; 2];
        padded[0].split_at_mut(no.len()).0.copy_from_slice(no);
        padded[1].split_at_mut(yes.len()).0.copy_from_slice(yes);
        Self { padded, lengths: [no.len(), yes.len()] }
    }

    /// Appends a word for each answer. None may be a refusal.
    #[inline]
    pub(crate) fn write(&self, values: &[Answer], out: &mut Vec<u8>) {
        let mut end = out.len();
        if let [value] = values {
            let word = usize::from(*value != Answer::No);
            out.extend_from_slice(&self.padded[word]);
            end += self.lengths[word];
        } else {
            out.resize(end + values.len() * self.lengths[0].max(self.lengths[1]) + PADDED_BYTES, 0);
            let room = out.as_mut_slice();
            let [no_bytes, yes_bytes] = self.lengths;
            let mut put = |yes: bool| {
                room[end..end + PADDED_BYTES].copy_from_slice(&self.padded[usize::from(yes)]);
                end += std::hint::select_unpredictable(yes, yes_bytes, no_bytes);
            };
            // Eight at one load, since a load may have to wait for the places of earlier stores.
            let (octets, rest) = values.as_chunks::<8>();
            for octet in octets {
                let bits = u64::from_le_bytes(octet.map(|value| value as u8));
                (0..8).for_each(|place| put(bits >> (8 * place) & 1 == 1));
            }
            rest.iter().for_each(|&value| put(value == Answer::Yes));
        }
        out.truncate(end);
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
            Reply::Many(replies) if replies.len() == commands => {
                for reply in replies {
                    match reply {
                        Reply::Answers(one) if one.values.len() == 1 => {
                            self.write_with_refusals(one, out, &refused);
                        }
                        _ => failed(&reply.failure(), out),
                    }
                }
            }
            _ => {
                let error = reply.failure();
                (0..commands).for_each(|_| failed(&error, out));
            }
        }
    }
}

impl Answers {
    /// Why a key was refused, if one was.
    #[inline]
    pub(crate) fn first_refusal(&self) -> Option<Error> {
        // A fold has no early exit, so it is vectorised.
        let refused =
            self.values.iter().fold(false, |any, &value| any | (value == Answer::Refused));
        self.refusal.clone().or_else(|| refused.then(Error::unfit_reply))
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
            _ => Error::unfit_reply(),
        }
    }
}
