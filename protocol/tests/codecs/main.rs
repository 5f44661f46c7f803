//! The codecs, driven through their public API against a stand-in for the server.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod binary;
mod harness;
mod properties;
mod resp;
mod text;
mod words;
