//! Reads the reply to Redis's CLUSTER NODES.

use std::ops::RangeInclusive;

use anyhow::Context;

const SLOT_COUNT: usize = maybed_protocol::SLOT_COUNT as usize;

/// One node, as a line of the reply describes it.
#[derive(Debug, PartialEq, Eq)]
pub struct Member {
    pub host: String,
    pub port: u16,
    /// Whether it is the node that replied.
    pub is_myself: bool,
    /// The configuration epoch, which rises when the node takes over slots.
    pub epoch: u64,
    /// Empty for a replica.
    pub slots: Vec<RangeInclusive<usize>>,
    pub is_moving_slots: bool,
}

pub fn parse(reply: &str) -> anyhow::Result<Vec<Member>> {
    let member = |line| {
        parse_line(line).with_context(|| format!("cannot read {line:.200?} in CLUSTER NODES"))
    };
    reply.lines().map(member).collect()
}

/// `ID HOST:PORT@BUS[,NAME] FLAGS PRIMARY PING PONG EPOCH LINK SLOT...`
fn parse_line(line: &str) -> Option<Member> {
    let words: Vec<_> = line.split_whitespace().collect();
    let [_, address, flags, _, _, _, epoch, _, slots @ ..] = &words[..] else { return None };
    let (host, port) = address.split(['@', ',']).next()?.rsplit_once(':')?;
    let is_moving = |slot: &&str| slot.starts_with('[');
    let ranges = slots.iter().filter(|slot| !is_moving(slot)).map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok().filter(|&last| last < SLOT_COUNT)?)
    });
    Some(Member {
        host: host.trim_matches(['[', ']']).to_owned(),
        port: port.parse().ok()?,
        is_myself: flags.split(',').any(|flag| flag == "myself"),
        epoch: epoch.parse().ok()?,
        slots: ranges.collect::<Option<_>>()?,
        is_moving_slots: slots.iter().any(is_moving),
    })
}

pub fn first_slot_without_one_owner(primaries: &[Member]) -> Option<usize> {
    let mut owners = vec![0_u8; SLOT_COUNT];
    for slot in primaries.iter().flat_map(|primary| primary.slots.clone()).flatten() {
        owners[slot] = owners[slot].saturating_add(1);
    }
    owners.iter().position(|&count| count != 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_addresses_slots_and_moves() {
        let reply = "\
            a ::1:7001@17001,a.example master - 0 1798784467433 2 connected 5461-16383\n\
            b 127.0.0.1:7002@17002 myself,master - 0 0 1 connected 0 2-5460 [3300->-a]\n\
            c :0@0 slave,noaddr b 0 1798784469452 1 disconnected\n";
        let members = parse(reply).unwrap();
        assert_eq!((&*members[0].host, members[0].port, members[0].epoch), ("::1", 7001, 2));
        assert_eq!(members[1].slots, [0..=0, 2..=5460]);
        let flags: Vec<_> =
            members.iter().map(|one| (one.is_myself, one.is_moving_slots)).collect();
        assert_eq!(flags, [(false, false), (true, true), (false, false)]);
        assert_eq!(first_slot_without_one_owner(&members), Some(1));
        assert!(parse("a h:1@2 master - 0 0 1 connected 0-16384").is_err());
    }
}
