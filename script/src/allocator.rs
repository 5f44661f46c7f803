//! Bounds a script's memory, and the rehashing of its tables, during which no hook runs. Keys can
//! be chosen so that they all collide in a table's next size, and one instruction then takes time
//! quadratic in their number.
//!
//! A rehash begins by allocating its nodes, so a guard in front of mlua's allocator can refuse it.
//! Lua does not say what a block is for, and a string or an array can have the size of 2^n nodes.
//! So a block for too many is granted, and the script is stopped if Lua puts nodes there. That one
//! rehash is no slower than one within the limit: it has no more entries, besides those of an array,
//! whose keys spread evenly.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, null_mut};

use mlua::{Lua, ffi};

use crate::MAX_HASHED_ENTRIES;
use crate::bounds::{Stop, Watch};

/// The least room for mlua's own allocation when that is the one to pass a script's memory. The
/// largest is a new table of strings, which the collector makes at half the size of the old one.
const MIN_HEADROOM_BYTES: usize = 1 << 20;
/// Rehashing fewer nodes than this is quick whatever their keys are.
const MIN_SLOW_NODES: usize = 256;
/// What a suspect block is filled with. No tag or link is made of such bytes.
const FILLER: u8 = 0xff;

/// Lua 5.1's `Node`.
#[repr(C)]
struct Node {
    value: TaggedValue,
    key: TaggedValue,
    next: *const Node,
}

#[repr(C)]
struct TaggedValue {
    value: f64,
    tag: c_int,
}

/// What is looked at of a block. A string has filler in the first tag, and an array in a link.
type FirstNodes = [Node; 2];

struct Guard<'a> {
    state: *mut ffi::lua_State,
    inner: ffi::lua_Alloc,
    inner_data: *mut c_void,
    watch: &'a Watch,
    room_bytes: Cell<usize>,
    /// The instructions between calls of the hook, as the guard found it.
    hook_count: c_int,
    /// The block of the last call, if it has the size of too many nodes.
    suspect: Cell<Option<*const [Node]>>,
}

/// The allocator of one Lua state.
pub struct Allocator {
    /// Keeps `state` alive.
    lua: Lua,
    state: *mut ffi::lua_State,
}

impl Allocator {
    pub fn of(lua: &Lua) -> mlua::Result<Self> {
        let mut state = null_mut();
        // SAFETY: The closure leaves the stack alone. With no coroutines, its state is the main one.
        unsafe { lua.exec_raw::<()>((), |main| state = main)? };
        Ok(Self { lua: lua.clone(), state })
    }

    /// Does `work` with the guard in place, which stops it once it has taken `room_bytes`. mlua's
    /// limit alone would not do: a stack that it refuses to grow gives an error that a script can
    /// catch.
    pub fn guarded<T>(
        &self,
        watch: &Watch,
        room_bytes: usize,
        work: impl FnOnce() -> mlua::Result<T>,
    ) -> mlua::Result<T> {
        // mlua lifts its limit for the calls in which it cannot take an error, but not behind a guard.
        let headroom_bytes = MIN_HEADROOM_BYTES.max(room_bytes / 4);
        self.lua.set_memory_limit(self.lua.used_memory() + room_bytes + headroom_bytes)?;
        let (state, mut inner_data) = (self.state, null_mut());
        // SAFETY: The state is alive.
        let (inner, hook_count) = unsafe {
            (ffi::lua_getallocf(state, &raw mut inner_data), ffi::lua_gethookcount(state))
        };
        let (room_bytes, suspect) = (Cell::new(room_bytes), Cell::new(None));
        let guard = Guard { state, inner, inner_data, watch, room_bytes, hook_count, suspect };
        // SAFETY: The guard does not move, and takes itself out when it is dropped. All blocks still
        // come from mlua's allocator.
        unsafe { ffi::lua_setallocf(state, allocate, ptr::from_ref(&guard).cast_mut().cast()) };
        work()
    }
}

/// How many nodes a new block would hold, if it could be for a slow rehash.
fn slow_node_count(bytes: usize) -> Option<usize> {
    let count = bytes / size_of::<Node>();
    (count >= MIN_SLOW_NODES && count.is_power_of_two() && count * size_of::<Node>() == bytes)
        .then_some(count)
}

impl Guard<'_> {
    /// Lua sets up a new block before it calls the allocator again.
    fn examine_suspect(&self) {
        let Some(block) = self.suspect.take() else { return };
        let addresses = block.addr()..block.addr() + block.len() * size_of::<Node>();
        let is_node = |node: &Node| {
            (ffi::LUA_TNIL..=ffi::LUA_TTHREAD).contains(&node.value.tag)
                && (node.next.is_null() || addresses.contains(&node.next.addr()))
        };
        // SAFETY: No call has come since the one that made the block, so it is not freed. It is
        // aligned for nodes, its first ones were filled, and any bytes are a `Node`.
        if unsafe { &*block.cast::<FirstNodes>() }.iter().all(is_node) {
            self.watch.stop(Stop::Table);
        }
    }

    /// Leaves the rest to mlua's own limit, and lets the script run no further instruction.
    fn stop_for_memory(&self) {
        self.watch.stop(Stop::Memory);
        self.uninstall();
        self.set_hook_count(1);
    }

    fn set_hook_count(&self, count: c_int) {
        // SAFETY: The state outlives the guard. Lua allows this call at any moment.
        unsafe {
            ffi::lua_sethook(self.state, ffi::lua_gethook(self.state), ffi::LUA_MASKCOUNT, count)
        };
    }

    fn uninstall(&self) {
        // SAFETY: The state outlives the guard, and gets back the allocator that it had.
        unsafe { ffi::lua_setallocf(self.state, self.inner, self.inner_data) };
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.examine_suspect();
        self.uninstall();
        self.set_hook_count(self.hook_count);
    }
}

unsafe extern "C" fn allocate(
    guard: *mut c_void,
    block: *mut c_void,
    old_bytes: usize,
    new_bytes: usize,
) -> *mut c_void {
    // SAFETY: `guarded` has installed this function with a guard that is still alive.
    let guard = unsafe { &*guard.cast::<Guard>() };
    guard.examine_suspect();
    let node_count = slow_node_count(new_bytes).filter(|_| block.is_null());
    if node_count.is_some() && guard.watch.check().is_err() {
        return null_mut();
    }
    match (guard.room_bytes.get() + old_bytes).checked_sub(new_bytes) {
        Some(left) => guard.room_bytes.set(left),
        None => {
            guard.stop_for_memory();
            // The guard is gone, and could not examine the block.
            if node_count.is_some() {
                return null_mut();
            }
        }
    }
    // SAFETY: These are Lua's own arguments, and the block came from this allocator.
    let new = unsafe { (guard.inner)(guard.inner_data, block, old_bytes, new_bytes) };
    if let Some(count) = node_count.filter(|count| *count > MAX_HASHED_ENTRIES && !new.is_null()) {
        // SAFETY: The block is new, and has room for more nodes than these.
        unsafe { new.cast::<FirstNodes>().write_bytes(FILLER, 1) };
        guard.suspect.set(Some(ptr::slice_from_raw_parts(new.cast(), count)));
    }
    new
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use mlua::{HookTriggers, VmState};

    use super::*;

    #[test]
    fn running_out_of_memory_does_not_slow_the_next_script() {
        let (lua, calls) = (Lua::new(), Rc::new(Cell::new(0)));
        let (triggers, counted) = (HookTriggers::new().every_nth_instruction(100), calls.clone());
        let hooked = lua.set_global_hook(triggers, move |_, _| {
            counted.update(|calls| calls + 1);
            Ok(VmState::Continue)
        });
        hooked.expect("a hook");
        let (allocator, watch) = (Allocator::of(&lua).expect("it has memory"), Watch::default());
        let _ = allocator.guarded(&watch, 1 << 10, || lua.load("return ('x'):rep(5000)").exec());
        assert!(watch.cause() == Some(Stop::Memory));
        calls.set(0);
        lua.load("for _ = 1, 1000 do end").exec().expect("it runs");
        assert!((5..20).contains(&calls.get()), "{} calls", calls.get());
    }
}
