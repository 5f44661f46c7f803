//! Slots, by which filters are spread over groups. They are Redis Cluster's, so that its clients
//! find a filter's group by themselves.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crc::{CRC_16_XMODEM, Crc};
use serde::{Deserialize, Serialize};

/// How many slots there are.
pub const SLOT_COUNT: u16 = 16_384;

const WORDS: usize = SLOT_COUNT as usize / 64;
static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// A number below [`SLOT_COUNT`].
pub type Slot = u16;

/// The slot of a filter's name. If the name has a *hash tag*, which is what lies between its first
/// `{` and the next `}`, and that is not empty, only the tag counts.
pub fn slot_of(name: &[u8]) -> Slot {
    CRC.checksum(hash_tag(name).unwrap_or(name)) % SLOT_COUNT
}

/// `name` with `suffix` after it, and then with as many digits as put it in the slot of `name`.
pub fn name_in_slot_of(name: &[u8], suffix: &str) -> Vec<u8> {
    let (slot, mut longer) = (slot_of(name), [name, suffix.as_bytes()].concat());
    let stem_bytes = longer.len();
    for number in 0_u32.. {
        if slot_of(&longer) == slot {
            break;
        }
        longer.truncate(stem_bytes);
        longer.extend_from_slice(number.to_string().as_bytes());
    }
    longer
}

fn hash_tag(name: &[u8]) -> Option<&[u8]> {
    let rest = &name[name.iter().position(|byte| *byte == b'{')? + 1..];
    Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
}

/// A set of slots. Its text is like `0-99,105`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<(Slot, Slot)>", try_from = "Vec<(Slot, Slot)>")]
pub struct Slots(Box<[u64; WORDS]>);

/// What was to be read as [`Slots`] is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("slots are rising numbers or ranges from 0 to 16383, such as 0-99,105")]
pub struct NotSlots;

impl Slots {
    /// Every slot.
    pub fn all() -> Self {
        Self(Box::new([u64::MAX; WORDS]))
    }

    /// Whether it has this slot.
    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        self.0.get(usize::from(slot / 64)).is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    /// Whether it has the slot of this name.
    #[inline]
    pub fn contains_name(&self, name: &[u8]) -> bool {
        self.contains(slot_of(name))
    }

    /// Whether it has every slot of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        self.0.iter().zip(&*other.0).all(|(own, other)| other & !own == 0)
    }

    /// The slots that both have.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(Box::new(std::array::from_fn(|index| self.0[index] & other.0[index])))
    }

    /// How many slots it has.
    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    /// Its slots, in order.
    pub fn iter(&self) -> impl Iterator<Item = Slot> + '_ {
        self.ranges().flatten()
    }

    /// Its runs of neighbouring slots, in order.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<Slot>> + '_ {
        let mut end = 0;
        std::iter::from_fn(move || {
            let first = Some(self.next_from(end, true)).filter(|slot| *slot < SLOT_COUNT)?;
            end = self.next_from(first, false);
            Some(first..=end - 1)
        })
    }

    /// Adds a range of slots.
    pub fn insert(&mut self, range: RangeInclusive<Slot>) {
        let (mut slot, last) = (*range.start(), (*range.end()).min(SLOT_COUNT - 1));
        while slot <= last {
            let count = (64 - slot % 64).min(last - slot + 1);
            self.0[usize::from(slot / 64)] |= u64::MAX >> (64 - count) << (slot % 64);
            slot += count;
        }
    }

    /// The first slot from `slot` on that it has, or that it lacks. [`SLOT_COUNT`] if there is none.
    fn next_from(&self, mut slot: Slot, is_member: bool) -> Slot {
        while let Some(word) = self.0.get(usize::from(slot / 64)) {
            match (if is_member { *word } else { !word }) >> (slot % 64) {
                0 => slot += 64 - slot % 64,
                bits => return slot + bits.trailing_zeros() as Slot,
            }
        }
        SLOT_COUNT
    }
}

impl Default for Slots {
    fn default() -> Self {
        Self(Box::new([0; WORDS]))
    }
}

impl FromIterator<Slot> for Slots {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.insert(slot..=slot));
        set
    }
}

impl From<Slots> for Vec<(Slot, Slot)> {
    fn from(slots: Slots) -> Self {
        slots.ranges().map(RangeInclusive::into_inner).collect()
    }
}

impl TryFrom<Vec<(Slot, Slot)>> for Slots {
    type Error = NotSlots;

    fn try_from(ranges: Vec<(Slot, Slot)>) -> Result<Self, NotSlots> {
        let (mut set, mut end) = (Self::default(), 0);
        for (first, last) in ranges {
            if first < end || last < first || last >= SLOT_COUNT {
                return Err(NotSlots);
            }
            set.insert(first..=last);
            end = last + 1;
        }
        Ok(set)
    }
}

impl FromStr for Slots {
    type Err = NotSlots;

    fn from_str(text: &str) -> Result<Self, NotSlots> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            first.parse().ok().zip(last.parse().ok()).ok_or(NotSlots)
        };
        text.split_terminator(',').map(range).collect::<Result<Vec<_>, _>>()?.try_into()
    }
}

impl fmt::Display for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ranges().enumerate().try_for_each(|(index, range)| {
            let comma = if index == 0 { "" } else { "," };
            match range.into_inner() {
                (first, last) if first == last => write!(f, "{comma}{first}"),
                (first, last) => write!(f, "{comma}{first}-{last}"),
            }
        })
    }
}

impl fmt::Debug for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_the_slots_that_redis_gives_them() {
        assert_eq!((slot_of(b"123456789"), slot_of(b"foo"), slot_of(b"")), (0x31c3, 12_182, 0));
        for (name, hashed) in [
            ("{foo}.next", "foo"),
            ("a{foo}{bar}", "foo"),
            ("a{{foo}}", "{foo"),
            ("a{}{foo}", "a{}{foo}"),
            ("a}{foo", "a}{foo"),
        ] {
            assert_eq!(slot_of(name.as_bytes()), CRC.checksum(hashed.as_bytes()) % SLOT_COUNT);
        }
    }

    #[test]
    fn any_name_has_a_longer_one_in_its_slot() {
        assert_eq!(name_in_slot_of(b"{a}b", ".next"), b"{a}b.next");
        for name in ["users", "", "a}b", "a{b", "{}"].map(str::as_bytes) {
            let next = name_in_slot_of(name, ".next");
            assert!(next.starts_with(&[name, b".next"].concat()));
            assert_eq!(slot_of(&next), slot_of(name));
        }
    }

    #[test]
    fn sets_keep_their_slots_as_text() {
        for text in ["", "0", "0-16383", "1,3-63,65-128,16383", "63-64,127"] {
            let slots: Slots = text.parse().unwrap();
            assert_eq!(slots.to_string(), text);
            assert_eq!(
                (0..SLOT_COUNT).filter(|slot| slots.contains(*slot)).collect::<Slots>(),
                slots
            );
            assert_eq!(slots.iter().count(), slots.len());
        }
        for text in ["16384", "2-1", "3,2", "1-5,5", "a", "1,,2", "-1"] {
            assert_eq!(text.parse::<Slots>(), Err(NotSlots), "{text}");
        }
    }
}
