//! What a scan makes of a log, sound or damaged: the records, the faults and how far doubt goes.

use std::io::Read;
use std::sync::Arc;

use super::log::open_log;
use crate::disk::Disk;
use crate::record::{FilterId, Record};
use crate::storage::Faults;
use crate::storage::frame::FrameReader;
use crate::storage::log::cursor::{Cursor, Step};
use crate::storage::log::reserve::Reserve;
use crate::storage::log::scan::{self, Scan};
use crate::storage::log::{Log, segment};
use crate::{Journal, SimulatedDisk};

/// A header and one record of three bytes.
const FRAME_BYTES: u64 = 15;
const PREAMBLE_BYTES: u64 = 24;
const SECOND_START: u64 = 3 * FRAME_BYTES;
const END: u64 = 6 * FRAME_BYTES;

struct Findings {
    ids: Vec<FilterId>,
    /// The path and offset of each.
    faults: Vec<(String, u64)>,
    scan: Scan,
}

pub fn encoded(record: &Record) -> Vec<u8> {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    bytes
}

fn record(id: FilterId) -> Vec<u8> {
    encoded(&Record::Drop { id })
}

/// Two synced segments, with the records 0 to 2 and 3 to 5 in a frame each.
fn two_segments() -> SimulatedDisk {
    let (disk, log) = open_log();
    for id in 0..6 {
        if log.append(&record(id)).end == SECOND_START {
            log.roll().unwrap();
        }
    }
    log.flush(true).unwrap();
    assert_eq!(segment::starts(&disk).unwrap(), [0, SECOND_START]);
    disk
}

fn scan(disk: &SimulatedDisk, from: u64, synced_at_least: u64) -> Findings {
    let (mut ids, mut faults) = (Vec::new(), Faults::default());
    let mut visit = |mut records: &[u8], _| {
        let Some((Record::Drop { id }, _)) = Record::decode(&mut records) else { return false };
        ids.push(id);
        true
    };
    let scan = scan::scan(disk, from, synced_at_least, &mut faults, &mut visit).unwrap();
    let faults = faults.as_slice().iter().map(|fault| (fault.path.clone(), fault.offset)).collect();
    Findings { ids, faults, scan }
}

#[test]
fn a_scan_starts_at_the_segment_that_it_is_given() {
    let Findings { ids, faults, scan } = scan(&two_segments(), SECOND_START, 0);
    assert_eq!((ids, faults, scan.doubtful_until), (vec![3, 4, 5], vec![], None));
    assert_eq!((scan.extent, scan.tail.synced, scan.tail.frames.len()), (END, END, 0));
}

#[test]
fn an_altered_byte_costs_its_own_frame_and_no_other() {
    for position in 0..END {
        let (disk, lost) = (two_segments(), position / FRAME_BYTES);
        let start = if position < SECOND_START { 0 } else { SECOND_START };
        let path = segment::path(start);
        disk.platter().contents(&path)[(PREAMBLE_BYTES + position - start) as usize] ^= 0x10;
        let found = scan(&disk, 0, 0);
        assert_eq!(found.ids, Vec::from_iter((0..6).filter(|id| *id != lost)), "{position}");
        assert_eq!(found.faults, [(path, PREAMBLE_BYTES + lost * FRAME_BYTES - start)]);
        assert_eq!(found.scan.doubtful_until, Some((lost + 1) * FRAME_BYTES), "{position}");
    }
}

#[test]
fn keys_that_look_like_a_frame_are_not_taken_for_one() {
    // The inner frame is sound at the very position at which it ends up.
    let (disk, log) = open_log();
    let start = log.append(&record(0)).end;
    log.append(&record(9));
    log.flush(true).unwrap();
    let path = segment::path(0);
    let inner = disk.platter().contents(&path)[(PREAMBLE_BYTES + start) as usize..].to_vec();

    let (disk, log) = open_log();
    let end = log.append(&[record(0), inner].concat()).end;
    log.append(&record(1));
    log.flush(true).unwrap();
    disk.platter().contents(&path)[(PREAMBLE_BYTES + start) as usize - 1] ^= 1;
    let found = scan(&disk, 0, 0);
    assert_eq!((found.ids, found.scan.doubtful_until), (vec![1], Some(end)));
}

#[test]
fn a_header_with_no_payload_is_no_frame() {
    // Otherwise zeros would be a frame wherever the header's checksum happens to be zero too.
    let (disk, log) = open_log();
    log.append(&[]);
    let end = log.append(&[]).end;
    log.append(&record(1));
    log.flush(true).unwrap();
    let found = scan(&disk, 0, 0);
    assert_eq!((found.ids, found.scan.doubtful_until), (vec![1], Some(end)));
    assert_eq!(found.faults, [(segment::path(0), PREAMBLE_BYTES)]);

    let mut file = disk.open(&segment::path(0)).unwrap();
    file.read_exact(&mut [0; PREAMBLE_BYTES as usize]).unwrap();
    assert_eq!(FrameReader::new(file, 0, end).read().unwrap(), None);
}

#[test]
fn a_segment_that_ends_between_frames_is_doubted_up_to_what_should_follow() {
    for (start, ids) in [(0, [0, 1, 3, 4, 5]), (SECOND_START, [0, 1, 2, 3, 4])] {
        let (disk, path) = (two_segments(), segment::path(start));
        let length = PREAMBLE_BYTES + 2 * FRAME_BYTES;
        disk.platter().contents(&path).truncate(length as usize);
        let found = scan(&disk, 0, 0);
        assert_eq!((found.ids, found.faults), (ids.to_vec(), vec![(path, length)]));
        assert_eq!(found.scan.doubtful_until, Some(start + 3 * FRAME_BYTES));
        assert_eq!(found.scan.extent, END);
    }
}

#[test]
fn a_snapshot_from_beyond_the_end_shows_that_the_log_is_short() {
    let disk = two_segments();
    for has_marker in [true, false] {
        if !has_marker {
            disk.remove(segment::MARKER_PATH).unwrap();
        }
        assert_eq!(scan(&disk, 0, END).scan.doubtful_until, None);
        assert_eq!(scan(&disk, 0, END + 1).scan.doubtful_until, Some(END + 1));
    }
}

#[test]
fn without_the_marker_zeros_pass_only_if_they_have_the_length_of_padding() {
    for count in [3, 60] {
        let (disk, log) = open_log();
        for id in 0..count {
            log.append(&record(id));
            log.flush(true).unwrap();
        }
        disk.remove(segment::MARKER_PATH).unwrap();
        assert_eq!(scan(&disk, 0, 0).faults, []);

        let (path, kept) = (segment::path(0), PREAMBLE_BYTES + FRAME_BYTES);
        disk.platter().contents(&path)[kept as usize..].fill(0);
        if count == 3 {
            // So it would be after a large sync, which is not padded.
            disk.platter().contents(&path).truncate(segment::offset(0, log.end()) as usize);
        }
        let found = scan(&disk, 0, 0);
        assert_eq!(found.faults, [(path, kept)]);
        assert!(found.scan.doubtful_until >= Some(log.end()) && found.scan.extent >= log.end());
    }
}

#[test]
fn a_segment_that_shrinks_under_a_cursor_leaves_a_gap() {
    let (disk, log) = open_log();
    let first = log.append(&record(0));
    // It is larger than what a cursor reads ahead.
    log.append(&vec![1; 300 << 10]);
    log.append(&record(1));
    let cut = log.roll().unwrap();
    let last = log.append(&record(2));
    log.flush(true).unwrap();
    let mut cursor = Cursor::new(&disk, vec![first.start..cut, last.clone()]).unwrap();
    assert!(matches!(cursor.advance(), Ok(Some(Step::Frame(at))) if at == first));
    disk.platter().contents(&segment::path(0)).truncate(100);
    assert!(matches!(cursor.advance(), Ok(Some(Step::Gap(at))) if at == (first.end..cut)));
    assert!(matches!(cursor.advance(), Ok(Some(Step::Frame(at))) if at == last));
    assert!(matches!(cursor.advance(), Ok(None)));
}

#[test]
fn unsynced_frames_are_kept_up_to_the_torn_end() {
    let (disk, log) = open_log();
    log.append(&record(0));
    let start = log.roll().unwrap();
    let kept = log.append(&record(1)).end;
    let end = log.append(&record(2)).end;
    log.flush(false).unwrap();
    disk.platter().contents(&segment::path(start)).pop();
    let Findings { ids, faults, scan } = scan(&disk, 0, 0);
    assert_eq!((ids, faults, scan.extent), (vec![0, 1], vec![], end - 1));
    assert_eq!((scan.tail.synced, scan.tail.frames.len() as u64), (start, kept - start));
    assert!(scan.remarks[0].contains("at offset 39,"), "{:?}", scan.remarks);
}

#[test]
fn frames_that_a_power_cut_has_left_behind_a_hole_never_come_back() {
    let (disk, log) = open_log();
    log.append(&record(0));
    log.flush(true).unwrap();
    let lost = log.append(&record(1));
    log.append(&record(2));
    log.flush(false).unwrap();
    let [from, to] = [lost.start, lost.end].map(|at| segment::offset(0, at) as usize);
    disk.platter().contents(&segment::path(0))[from..to].fill(0);
    let found = scan(&disk, 0, 0);
    assert_eq!((found.ids, found.scan.remarks.len()), (vec![0], 1));

    // The next frame fills the hole exactly.
    let shared: Arc<dyn Disk> = Arc::new(disk.clone());
    let log = Log::new(shared.clone(), found.scan.tail, Reserve::none(shared), None);
    log.flush(true).unwrap();
    log.append(&record(3));
    log.flush(true).unwrap();
    let found = scan(&disk, 0, 0);
    assert_eq!((found.ids, found.faults, found.scan.remarks), (vec![0, 3], vec![], vec![]));
}

#[test]
fn a_cursor_reads_just_its_ranges_and_names_their_gaps() {
    // Each step as the frames that it spans, and whether they are sound.
    let read = |disk: &SimulatedDisk, ranges: &[[u64; 2]]| -> Vec<(u64, u64, bool)> {
        let ranges = ranges.iter().map(|[start, end]| start * FRAME_BYTES..end * FRAME_BYTES);
        let mut cursor = Cursor::new(disk, ranges.collect()).unwrap();
        let next = || {
            let (Step::Frame(at) | Step::Gap(at)) = cursor.advance().unwrap()?;
            let (start, end) = (at.start / FRAME_BYTES, at.end / FRAME_BYTES);
            Some((start, end, cursor.payload() == record(start)))
        };
        std::iter::from_fn(next).collect()
    };
    let disk = two_segments();
    let sound = |frame| (frame, frame + 1, true);
    assert_eq!(read(&disk, &[[5, 6], [2, 4], [0, 1], [3, 4]]), [0, 2, 3, 5].map(sound));
    assert_eq!(read(&disk, &[[5, 8]]), [sound(5), (6, 8, false)]);
    disk.platter().contents(&segment::path(SECOND_START))
        [(PREAMBLE_BYTES + FRAME_BYTES) as usize] ^= 1;
    segment::trim(&disk, SECOND_START, &[]).unwrap();
    assert_eq!(read(&disk, &[[1, 6]]), [(1, 3, false), sound(3), (4, 5, false), sound(5)]);
}
