//! Clusters of several groups.

mod commands;
mod faults;
pub mod harness;
mod moving;
mod redis_cluster;
mod routing;
