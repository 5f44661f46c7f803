//! Finds the settings that have no effect beside the others.
//!
//! They are warnings and not errors, since one file or environment often serves several machines.

use super::{Config, DEFAULT_AUTH_TIMEOUT};

impl Config {
    /// Adds a warning for each such setting.
    pub(crate) fn warn_of_settings_without_effect(&mut self) {
        let (has_password, has_hosts) = (self.needs_password(), !self.http_hosts.is_empty());
        let times_nothing = !has_password && self.tls_cert.is_none();
        let rules = [
            ("http_hosts", has_hosts && self.http.is_none(), "http is not set"),
            ("http_hosts", has_hosts && has_password, "with a password, any host is served"),
            ("allow_anonymous", self.allow_anonymous && has_password, "there is a password"),
            (
                "auth_timeout",
                self.auth_timeout != DEFAULT_AUTH_TIMEOUT && times_nothing,
                "there is no password and no TLS",
            ),
        ];
        for (name, _, cause) in rules.into_iter().filter(|(_, applies, _)| *applies) {
            self.warnings.push(format!("{name} has no effect: {cause}"));
        }
    }
}
