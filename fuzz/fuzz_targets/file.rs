#![no_main]

use std::io::{self, Read};

use maybed_filter::{Budget, Change, Effects, FileError, Filter, Kind, Union};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = read(data);
    if data.starts_with(b"\x89maybez\n") {
        let _ = with_block_checksum(data).map(|file| read(&file[..]));
    } else if data.starts_with(b"{") {
        let _ = with_json_checksum(data).map(|file| read(&file[..]).map(exercise));
    } else {
        let _ = read(RightChecksums { data, crc: crc32fast::Hasher::new() }).map(exercise);
    }
});

fn read(input: impl Read) -> Result<Filter, FileError> {
    Filter::read_any(input, &Budget::new(1 << 20))
}

fn exercise(mut filter: Filter) {
    let keys: Vec<_> = (0..200_u8).map(|number| [number]).collect();
    let keys = keys.iter().map(|key| &key[..]);
    let mut added = Vec::new();
    let _ = filter.change(Change::Add, keys.clone(), 0, &mut added, &mut Effects::default());
    let reopen = |filter: &Filter| {
        let mut found = Vec::new();
        filter.check(keys.clone().take(added.len()), 0, &mut found);
        assert!(!found.contains(&false) || filter.settings().kind == Kind::Recent);
        rewritten(filter)
    };
    let _ = filter.compare(&filter);
    let (mut emptied, mut effects) = (reopen(&filter), Effects::default());
    let stored: Vec<_> = (0..1_000).map(u64::to_le_bytes).collect();
    for change in [Change::Add, Change::Remove, Change::Remove, Change::Remove] {
        let keys = keys.clone().chain(stored.iter().map(|key| &key[..]));
        let _ = emptied.change(change, keys, 0, &mut Vec::new(), &mut effects);
    }
    rewritten(&emptied);
    let _ = reopen(&filter).shrink(Some(0.9)).map(|shrunk| reopen(&shrunk));
    if let Ok(mut union) = Union::new(reopen(&filter))
        && union.add(filter).is_ok()
    {
        let _ = union.finish(Some(0.9)).map(|merged| reopen(&merged));
    }
}

fn rewritten(filter: &Filter) -> Filter {
    let mut file = Vec::new();
    filter.write_to(b"", &mut file).expect("a vector takes any bytes");
    read(&file[..]).expect("a filter's own file opens")
}

/// A plain file whose checksums are all right. Only they are read four bytes at a time.
struct RightChecksums<'a> {
    data: &'a [u8],
    crc: crc32fast::Hasher,
}

impl Read for RightChecksums<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.data.read(bytes)?;
        match bytes.len() {
            4 => bytes.copy_from_slice(&self.crc.clone().finalize().to_le_bytes()),
            _ => self.crc.update(&bytes[..count]),
        }
        Ok(count)
    }
}

/// Makes everything after the first block's lengths its body.
fn with_block_checksum(data: &[u8]) -> Option<Vec<u8>> {
    let body = data.get(20..data.len() - 4)?;
    let mut file = [&data[..16], &(body.len() as u32).to_le_bytes(), body].concat();
    file.extend(crc32fast::hash(&file[12..]).to_le_bytes());
    Some(file)
}

fn with_json_checksum(data: &[u8]) -> Option<Vec<u8>> {
    let mut document: Value = serde_json::from_slice(data).ok()?;
    let [hash, seed, layout] = ["hash", "seed", "layout"].map(|name| document[name].as_str());
    let mut covered = format!("{} {} {}", hash?, seed?, layout?).into_bytes();
    for layer in document["layers"].as_array()? {
        covered
            .extend(format!(" {} {} {} ", layer["bits"], layer["hashes"], layer["probes"]).bytes());
        for word in layer["words"].as_array()? {
            covered.extend((word.as_u64()? as u32).to_le_bytes());
        }
    }
    if let Some(table) = document.get("table") {
        let (sweep, first) = (&table["sweep"], &table["shape"]);
        for shape in [first, sweep.get("shape").unwrap_or(first)] {
            let [groups, slots, bits] = ["group_bits", "slots", "slot_bits"].map(|it| &shape[it]);
            covered.extend(format!(" {groups} {slots} {bits}").bytes());
        }
        let steps = sweep["steps"].as_u64().unwrap_or(0);
        covered.extend(format!(" {steps} {} ", table["stashed"]).bytes());
        for word in table["arrays"].as_array()?.iter().filter_map(Value::as_array).flatten() {
            covered.extend((word.as_u64()? as u32).to_le_bytes());
        }
    }
    document.as_object_mut()?.remove("figures_crc32");
    document["crc32"] = crc32fast::hash(&covered).into();
    serde_json::to_vec(&document).ok()
}
