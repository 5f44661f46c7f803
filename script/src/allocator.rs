//! Bounds the rehashing of tables, during which no hook runs. Keys can be chosen so that they all
//! collide in a table's next size, and one instruction then takes time quadratic in their number.
//!
//! A rehash begins by allocating its nodes, so a guard in front of mlua's allocator can refuse it.
//! Lua does not say what a block is for, but hardly any other has the size of 2^n nodes.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, null_mut};

use mlua::{Lua, ffi};

use crate::MAX_HASHED_ENTRIES;
use crate::bounds::{Stop, Watch};

/// Room for mlua's own allocations once a script has passed its memory. The largest is a new table
/// of strings, which the collector makes at half the size of the old one.
pub const HEADROOM_BYTES: usize = crate::MAX_MEMORY_BYTES / 4;
/// Rehashing fewer nodes than this is quick whatever their keys are.
const MIN_SLOW_NODES: usize = 256;

/// Has the size of Lua 5.1's `Node`: a tagged value, a tagged key and a link.
#[repr(C)]
struct Node(TaggedValue, f64, c_int, *mut Node);
#[repr(C)]
struct TaggedValue(f64, c_int);

struct Guard<'a> {
    state: *mut ffi::lua_State,
    inner: ffi::lua_Alloc,
    inner_data: *mut c_void,
    watch: &'a Watch,
    room_bytes: Cell<usize>,
}

/// Does `work` with the guard in place. mlua's limit must be [`HEADROOM_BYTES`] above `room_bytes`:
/// it lifts that limit for the calls in which it cannot take an error, but not behind a guard.
pub fn guarded<T>(
    lua: &Lua,
    watch: &Watch,
    room_bytes: usize,
    work: impl FnOnce() -> mlua::Result<T>,
) -> mlua::Result<T> {
    let (mut state, mut inner_data) = (null_mut(), null_mut());
    // SAFETY: The closure leaves the stack alone. The state lives as long as `lua`.
    let inner = unsafe {
        lua.exec_raw::<()>((), |main| state = main)?;
        ffi::lua_getallocf(state, &raw mut inner_data)
    };
    let guard = Guard { state, inner, inner_data, watch, room_bytes: Cell::new(room_bytes) };
    // SAFETY: The guard does not move, and takes itself out when it is dropped. All blocks still
    // come from mlua's allocator.
    unsafe { ffi::lua_setallocf(state, allocate, ptr::from_ref(&guard).cast_mut().cast()) };
    work()
}

/// A capacity of at least `length` for an array, whose block cannot be taken for nodes.
pub fn array_capacity(length: usize) -> usize {
    length | usize::from(length >= MIN_SLOW_NODES)
}

impl Guard<'_> {
    fn refuses_new_block(&self, bytes: usize) -> bool {
        let nodes = bytes / size_of::<Node>();
        if nodes < MIN_SLOW_NODES || !nodes.is_power_of_two() || nodes * size_of::<Node>() != bytes
        {
            return false;
        }
        if nodes > MAX_HASHED_ENTRIES {
            self.watch.stop(Stop::Table);
        }
        self.watch.check().is_err()
    }

    /// Leaves the rest to mlua's own limit, and lets the script run no further instruction.
    fn stop_for_memory(&self) {
        self.watch.stop(Stop::Memory);
        self.uninstall();
        // SAFETY: The state outlives the guard. Lua allows this call at any moment.
        unsafe {
            ffi::lua_sethook(self.state, ffi::lua_gethook(self.state), ffi::LUA_MASKCOUNT, 1)
        };
    }

    fn uninstall(&self) {
        // SAFETY: The state outlives the guard, and gets back the allocator that it had.
        unsafe { ffi::lua_setallocf(self.state, self.inner, self.inner_data) };
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.uninstall();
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
    if block.is_null() && guard.refuses_new_block(new_bytes) {
        return null_mut();
    }
    match (guard.room_bytes.get() + old_bytes).checked_sub(new_bytes) {
        Some(left) => guard.room_bytes.set(left),
        None => guard.stop_for_memory(),
    }
    // SAFETY: These are Lua's own arguments, and the block came from this allocator.
    unsafe { (guard.inner)(guard.inner_data, block, old_bytes, new_bytes) }
}
