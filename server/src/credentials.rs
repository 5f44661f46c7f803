//! Reloading users, passwords and certificates while the server runs.

use std::sync::Arc;

use maybed_engine::{EngineSlot, Quotas};

use crate::access::Accounts;
use crate::config::{Config, ConfigError};
use crate::dialer::TcpDialer;
use crate::executor::Shared;
use crate::listen::Tls;

/// A running server's certificate, passwords and users.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) shared: Arc<Shared>,
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) dialer: Option<Arc<TcpDialer>>,
}

impl Credentials {
    /// Reads the users, the password files and the certificate again, and logs the outcome.
    /// Whichever cannot be used stays as it was. It blocks.
    pub fn reload(&self) {
        let config = &self.shared.config;
        let source = config.password.as_ref().or(config.cluster_password.as_ref());
        let users =
            config.file.is_some().then(|| self.put_in_force(&config.with_users_read_again()?));
        // A bad settings file must not keep a leaked password in force.
        let passwords = match users {
            Some(Ok(())) => Some(Ok(())),
            _ => (source.is_some() || users.is_some()).then(|| {
                self.put_in_force(&Config { users: self.shared.access.users(), ..config.clone() })
            }),
        };
        let certificate = self.tls.as_deref().map(Tls::reload);
        let dialer = self.dialer.as_ref().filter(|_| self.tls.is_some());
        let roots = dialer.map(|dialer| dialer.load_roots(config));
        for (what, outcome) in [
            ("users", users),
            ("passwords", passwords),
            ("certificate", certificate),
            ("roots for nodes", roots),
        ] {
            match outcome {
                Some(Ok(())) => tracing::info!("reloaded the {what}"),
                Some(Err(error)) => tracing::error!("keeping the old {what}: {error}"),
                None => {}
            }
        }
    }

    /// All change or none, so that callers never have the password that nodes use.
    fn put_in_force(&self, config: &Config) -> Result<(), ConfigError> {
        let Shared { access, engine, group, .. } = &*self.shared;
        let cluster_password = config.read_cluster_password()?;
        let (accounts, quotas) = (Accounts::read(config)?, quotas(config, engine)?);
        engine.set_quotas(quotas);
        let ended = access.replace(accounts);
        if ended > 0 {
            tracing::info!("closing {ended} connections whose rights are gone");
        }
        if let Some((member, password)) = group.as_ref().zip(cluster_password) {
            member.set_password(password.reveal());
        }
        Ok(())
    }
}

pub fn quotas(config: &Config, engine: &EngineSlot) -> Result<Quotas, ConfigError> {
    let (mut quotas, engine) = (Quotas::default(), engine.get());
    for (prefixes, bytes) in config.quotas()? {
        quotas.add(engine.namespace.budget(), prefixes.iter(), bytes);
    }
    Ok(quotas)
}
