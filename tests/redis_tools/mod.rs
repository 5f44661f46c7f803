//! What Redis's tools and scripts need, beyond what the transcripts show.

mod keyspace;
mod scripts;
