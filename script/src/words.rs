//! Makes a script's `KEYS` and `ARGV`.
//!
//! mlua would make a protected call for each table, string and entry, which takes longer than a
//! short script does. This makes one for all.

#![allow(unsafe_code)]

use std::ffi::c_int;

use maybed_types::Keys;
use mlua::{Lua, Table, ffi};

use crate::bounds::Watch;

/// The time is checked after this many words. Lua hashes only some bytes of a string, so similar
/// ones take it quadratic time.
const WORDS_PER_CHECK: c_int = 64;

/// Returns an array of strings for each list.
pub fn arrays(lua: &Lua, watch: &Watch, lists: [Keys; 2]) -> mlua::Result<(Table, Table)> {
    // SAFETY: Lua's errors jump out of the closure, which holds nothing that needs dropping during
    // Lua's calls, and does not panic. It pushes three values at most, and has room for twenty.
    let arrays = unsafe {
        lua.exec_raw((), |state| {
            for words in lists {
                ffi::lua_createtable(state, words.len().try_into().unwrap_or(0), 0);
                for (word, index) in words.iter().zip(1..c_int::MAX) {
                    if index % WORDS_PER_CHECK == 0 && watch.check().is_err() {
                        break;
                    }
                    ffi::lua_pushlstring(state, word.as_ptr().cast(), word.len());
                    ffi::lua_rawseti(state, -2, index.into());
                }
            }
        })?
    };
    // After a stop, the arrays may be short.
    watch.cause().map_or(Ok(arrays), |cause| Err(watch.stop(cause)))
}
