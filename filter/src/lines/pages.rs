//! Asking the kernel for an array's pages ahead of the writes that need them.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapRaw;

pub(super) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// What the kernel is asked to do with pages. None of it changes their contents.
#[derive(Clone, Copy)]
pub(super) enum Advice {
    UseHugePages,
    UseSmallPages,
    /// Where this fails or is missing, the first write to each page supplies it.
    Populate,
    /// Join small pages into huge ones now. If this fails, the kernel does it in its own time.
    Collapse,
}

/// When an array is prefaulted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Due {
    /// It has huge pages from the start, which are slow to fault.
    BeforeWrites,
    /// It starts with small pages, and its steps join them.
    AfterWrites,
}

/// Up to 2 MiB of a new layer that the kernel has yet to zero. It does not borrow its filter, so
/// that no lock need be held while it runs.
#[must_use]
pub struct PrefaultStep {
    /// Keeps the addresses from being given to anything else. A filter that is dropped meanwhile
    /// gives back its memory when the step ends.
    pub(super) _map: Arc<MmapRaw>,
    pub(super) addresses: Range<usize>,
    pub(super) due: Due,
}

impl PrefaultStep {
    /// Makes that memory resident.
    pub fn run(self) {
        let advise = |advice| advise(advice, self.addresses.clone());
        if self.due == Due::BeforeWrites || self.addresses.len() < HUGE_PAGE_BYTES {
            advise(Advice::Populate);
            return;
        }
        advise(Advice::UseHugePages);
        // Collapsing needs a page that has been written, and then supplies the rest.
        if !advise(Advice::Collapse) {
            advise(Advice::Populate);
            advise(Advice::Collapse);
        }
    }
}

/// Returns whether the kernel took the advice. It may lack huge pages.
#[cfg(target_os = "linux")]
pub(super) fn advise(advice: Advice, addresses: Range<usize>) -> bool {
    /// `libc` lacks it for musl.
    const MADV_COLLAPSE: libc::c_int = 25;
    /// The kernel collapses pages on request even if its operator has turned huge ones off.
    static ARE_OFF: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled")
            .is_ok_and(|setting| setting.contains("[never]"))
    });
    let advice = match advice {
        Advice::Collapse if *ARE_OFF => return false,
        Advice::UseHugePages => libc::MADV_HUGEPAGE,
        Advice::UseSmallPages => libc::MADV_NOHUGEPAGE,
        Advice::Populate => libc::MADV_POPULATE_WRITE,
        Advice::Collapse => MADV_COLLAPSE,
    };
    let page = addresses.start - addresses.start % super::pool::page_bytes();
    // SAFETY: this advice changes no memory's contents, and fails where nothing is mapped.
    unsafe {
        libc::madvise(std::ptr::without_provenance_mut(page), addresses.end - page, advice) == 0
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn advise(_: Advice, _: Range<usize>) -> bool {
    false
}
