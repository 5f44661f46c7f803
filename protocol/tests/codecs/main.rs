//! The codecs, driven through their public API against a stand-in for the server.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod binary;
mod forward;
mod group;
mod harness;
mod properties;
mod resp;
mod text;
mod words;
