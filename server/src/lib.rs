//! The maybed server.
