//! Which database to connect to and how: a URL, PostgreSQL's variables, and its password file.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result, printable, refused};

/// The parameters that a URL may have, and the variable that stands in for each.
const PARAMETERS: [(&str, &str); 12] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];
/// Ignoring one of these would connect elsewhere, or with less security than was asked for.
const REFUSED_VARIABLES: [&str; 5] =
    ["PGSERVICE", "PGHOSTADDR", "PGCHANNELBINDING", "PGREQUIREAUTH", "PGSSLCRL"];
/// Where Debian's and PostgreSQL's own builds put the socket.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// A database, and how to connect to it.
#[derive(Clone)]
pub struct Database {
    /// A name, an address, or the folder of a Unix socket.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) name: String,
    pub(crate) user: String,
    pub(crate) options: Option<String>,
    pub(crate) connect_timeout: Duration,
    pub(crate) ssl_mode: SslMode,
    pub(crate) root_certificates: Option<PathBuf>,
    /// A certificate's file and its key's.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
    password: Option<String>,
    password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Database {
    /// Reads a URL as PostgreSQL's own clients do. `variable` looks up the environment.
    pub fn new(url: Option<&str>, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        if let Some(name) = REFUSED_VARIABLES.iter().find(|name| variable(name).is_some()) {
            return refused(format!("{name} is not supported: unset it"));
        }
        let given = url.map(parse_url).transpose()?.unwrap_or_default();
        let get = |name: &str| {
            let by_variable = || variable(PARAMETERS.iter().find(|(n, _)| *n == name)?.1);
            given.get(name).cloned().or_else(by_variable)
        };
        let number = |name: &str, default: u16| match get(name).map(|text| text.parse()) {
            Some(Err(_)) => refused(format!("the database's {name} must be a whole number")),
            parsed => Ok(parsed.and_then(Result::ok).unwrap_or(default)),
        };
        let file = |name: &str, in_home: &str| {
            let default =
                || Some(Path::new(&variable("HOME")?).join(in_home)).filter(|p| p.exists());
            get(name).map(PathBuf::from).or_else(default)
        };
        let port = number("port", 5432)?;
        let has_socket = |folder: &&str| Path::new(&format!("{folder}/.s.PGSQL.{port}")).exists();
        let local =
            || SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or("localhost").to_owned();
        let Some(user) = get("user").or_else(|| variable("USER")) else {
            return refused("name the database's user in the URL, or in PGUSER");
        };
        let root_certificates = file("sslrootcert", ".postgresql/root.crt");
        let trusts_system = get("sslrootcert").is_some_and(|word| word == "system");
        Ok(Self {
            host: get("host").unwrap_or_else(local),
            port,
            name: get("dbname").unwrap_or_else(|| user.clone()),
            user,
            options: get("options"),
            connect_timeout: Duration::from_secs(number("connect_timeout", 10)?.max(1).into()),
            ssl_mode: match (get("sslmode").as_deref(), trusts_system) {
                (Some("verify-full"), _) | (None, true) => SslMode::VerifyFull,
                (_, true) => return refused("sslrootcert=system needs sslmode=verify-full"),
                (Some("disable"), _) => SslMode::Disable,
                (None | Some("allow" | "prefer"), _) => SslMode::Prefer,
                (Some("require"), _) if root_certificates.is_none() => SslMode::Require,
                (Some("require" | "verify-ca"), _) => SslMode::VerifyCa,
                _ => {
                    return refused(
                        "sslmode is disable, allow, prefer, require, verify-ca or verify-full",
                    );
                }
            },
            root_certificates: root_certificates.filter(|_| !trusts_system),
            identity: file("sslcert", ".postgresql/postgresql.crt")
                .zip(file("sslkey", ".postgresql/postgresql.key")),
            password: get("password"),
            password_file: file("passfile", ".pgpass"),
        })
    }

    /// Whether the two are on one server, as far as their addresses show.
    pub fn is_on_server_of(&self, other: &Self) -> bool {
        (&self.host, self.port) == (&other.host, other.port)
    }

    /// The file is read anew each time, so that a new password needs no restart.
    pub(crate) fn password(&self) -> Result<String> {
        let from_file = || self.password_file.as_deref().map(|path| self.read_password(path));
        let password = self.password.clone().map(|given| Ok(Some(given))).or_else(from_file);
        password.transpose()?.flatten().ok_or_else(|| {
            Error::Refused(format!(
                "{self} wants a password: set PGPASSWORD, or add it to ~/.pgpass in UTF-8"
            ))
        })
    }

    fn read_password(&self, path: &Path) -> Result<Option<String>> {
        let failed =
            |error| Error::Refused(format!("the password file {}: {error}", path.display()));
        if path.metadata().map_err(failed)?.permissions().mode() & 0o077 != 0 {
            return refused(format!(
                "others may read the password file {}: give it mode 0600",
                path.display()
            ));
        }
        let host = if self.host.starts_with('/') { "localhost" } else { &self.host };
        let wanted = [host, &self.port.to_string(), &self.name, &self.user].map(str::to_owned);
        let bytes = std::fs::read(path).map_err(failed)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines =
            text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
        let is_match = |(field, wanted): (&String, &String)| field == "*" || field == wanted;
        let mut matching =
            lines.map(fields).filter(|fields| fields.iter().zip(&wanted).all(is_match));
        Ok(matching.find_map(|fields| fields.into_iter().nth(wanted.len())))
    }
}

/// It never shows the password.
impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, host, port, name, .. } = self;
        f.write_str(&printable(&format!("{user}@{host}:{port}/{name}")))
    }
}

/// No error repeats a part of the URL, since a password with a stray character could be in any.
fn parse_url(url: &str) -> Result<BTreeMap<&'static str, String>> {
    const ESCAPES: &str = "write special characters in a password as %XX";

    let Some(rest) = ["postgres://", "postgresql://"].iter().find_map(|s| url.strip_prefix(s))
    else {
        return refused("the database must be given as postgres://USER@HOST:PORT/DATABASE");
    };
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, name) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (host, port) =
        address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, ""));
    if name.contains('@') || host.contains(',') {
        return refused(format!("the URL must name one host and one database; {ESCAPES}"));
    }
    let host = host.trim_matches(['[', ']']);
    let mut parts = vec![
        ("user", user),
        ("password", password),
        ("host", host),
        ("port", port),
        ("dbname", name),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let Some((name, _)) = PARAMETERS.iter().find(|(known, _)| *known == name) else {
            let known = PARAMETERS.map(|(name, _)| name).join(", ");
            return refused(format!("the URL's parameters may be {known}; {ESCAPES}"));
        };
        parts.push((name, value));
    }
    let decode = |(name, value): (_, &str)| match percent_decode_str(value).decode_utf8() {
        Ok(value) => Ok((name, value.into_owned())),
        Err(_) => refused(format!("the URL's {name} is not UTF-8")),
    };
    parts.into_iter().filter(|(_, value)| !value.is_empty()).map(decode).collect()
}

/// The fields of a line of the password file.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    fn database(url: &str, variables: &[(&str, &str)]) -> Result<Database> {
        Database::new(Some(url), |name| {
            variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned())
        })
    }

    #[test]
    fn the_url_beats_the_variables() {
        let variables = [("PGUSER", "u"), ("PGHOST", "h"), ("PGPORT", "1"), ("PGPASSWORD", "p")];
        for (url, shown, password) in [
            ("postgres://", "u@h:1/u", "p"),
            ("postgresql://ann:a%2Fb@c@[::1]:6/shop", "ann@::1:6/shop", "a/b@c"),
            ("postgres://ann@/shop?host=%2Frun&password=x+y", "ann@/run:1/shop", "x+y"),
            ("postgres://[::1]", "u@::1:1/u", "p"),
        ] {
            let database = database(url, &variables).unwrap();
            assert_eq!((&*database.to_string(), &*database.password().unwrap()), (shown, password));
        }
    }

    #[test]
    fn no_refusal_repeats_a_password() {
        for url in [
            "ann:secret@h",
            "postgres://ann:secret/1@h/d",
            "postgres://ann:1/secret@h",
            "postgres://ann:1?secret@h",
            "postgres://ann:secret",
        ] {
            let error = database(url, &[("PGUSER", "u")]).err().unwrap();
            assert!(!error.to_string().contains("secret"), "{url}: {error}");
        }
    }

    #[test]
    fn the_first_matching_line_of_a_private_password_file_counts() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines =
            "\u{feff}h:1:*:ann:first\r\n# *:*:*:*:no\r\nh:*\nh:*:shop:bo:a\\:b\\\\c\n*:*:*:*:last";
        std::fs::write(&file, lines).unwrap();
        let password =
            |url| database(url, &[("PGPASSFILE", file.path().to_str().unwrap())])?.password();
        assert_eq!(password("postgres://ann@h:1/any").unwrap(), "first");
        assert_eq!(password("postgres://bo@h/shop").unwrap(), "a:b\\c");
        assert_eq!(password("postgres://bo@h/other").unwrap(), "last");
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
        assert!(password("postgres://bo@h").unwrap_err().to_string().contains("0600"));
    }
}
