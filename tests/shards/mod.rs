//! Clusters of several groups.

mod commands;
mod faults;
mod harness;
mod moving;
mod redis_cluster;
mod routing;
