//! The files in deploy/ against the server. The scripts beside this one need other programs.

use std::fs;
use std::os::unix::net::UnixDatagram;

use maybed_server::{Config, SETTINGS, Sources};

use crate::harness::{PATIENCE, Server, Stop, fail, first_column, succeed};

/// Each setting's line in the sample, as it is once it is uncommented.
fn sample_lines() -> impl Iterator<Item = &'static str> {
    let lines = include_str!("../../deploy/maybed.toml").lines();
    lines
        .filter_map(|line| line.strip_prefix('#'))
        .filter(|line| line.starts_with(char::is_alphabetic))
}

fn load(text: &str) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let config = Config::load(&Sources { file: Some(file.path().into()), ..Sources::default() });
    config
        .map(|config| format!("{:?}", Config { file: None, ..config }))
        .map_err(|error| error.to_string())
}

#[test]
fn the_sample_and_the_manual_list_exactly_the_settings() {
    let sorted = |mut names: Vec<&'static str>| {
        names.sort_unstable();
        names
    };
    let settings = sorted(SETTINGS.iter().map(|setting| setting.name).collect());
    assert_eq!(
        sorted(sample_lines().filter_map(|line| line.split(' ').next()).collect()),
        settings
    );
    assert_eq!(sorted(first_column(include_str!("../../docs/configuration.md"))), settings);
}

#[test]
fn the_sample_shows_true_defaults_and_valid_examples() {
    let defaults = load("");
    assert_eq!(load(include_str!("../../deploy/maybed.toml")), defaults);
    for line in sample_lines() {
        let loaded = load(line);
        if line.contains(r#"password = """#) {
            assert!(loaded.unwrap_err().contains("1 to 512 bytes"));
        } else if line.ends_with("# example") {
            assert!(loaded.is_ok(), "{loaded:?}");
        } else {
            assert_eq!(loaded, defaults, "{line}");
        }
    }
}

#[test]
fn a_no_break_space_from_a_web_page_is_named() {
    assert!(
        load("sync = 'os'\nworkers =\u{A0}2")
            .unwrap_err()
            .contains("line 2: not valid TOML: the line holds a no-break")
    );
}

#[test]
fn debug_output_hides_passwords() {
    let shown = load("password = 'sesame'").unwrap();
    assert_eq!(shown, load("password = 'another one'").unwrap());
    assert_ne!(shown, load("").unwrap());
}

#[test]
fn systemd_hears_of_readiness_and_of_stopping() {
    let mut server = Server::unstarted(&[]);
    let path = server.folder().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let next_message = || {
        let mut bytes = [0; 64];
        let length = systemd.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    };
    server.variables.push(("NOTIFY_SOCKET", path.to_str().unwrap().into()));
    server.launch();
    assert_eq!(next_message(), "READY=1\n");
    server.stop(Stop::Terminate);
    assert_eq!(next_message(), "STOPPING=1\n");
}

#[test]
fn the_health_check_passes_between_a_renewal_and_the_reload() {
    let dockerfile = include_str!("../../deploy/Dockerfile");
    assert!(dockerfile.contains(r#"CMD ["maybed", "ping"]"#));
    let mut server = Server::unstarted(&[]);
    let renew_certificate = |server: &Server| {
        let new = rcgen::generate_simple_self_signed(["example.test".to_owned()]).unwrap();
        server.write_file("cert.pem", new.cert.pem());
        server.write_file("key.pem", new.signing_key.serialize_pem());
    };
    renew_certificate(&server);
    server.write_file("password", "first");
    server.variables = vec![
        ("MAYBED_TLS_CERT", "cert.pem".into()),
        ("MAYBED_TLS_KEY", "key.pem".into()),
        ("MAYBED_PASSWORD_FILE", "password".into()),
    ];
    server.launch();
    let [mut ping, mut list] = ["ping", "list"].map(|words| {
        let mut command = server.command(words);
        command.env_remove("MAYBED_SERVER").env("MAYBED_LISTEN", server.address().to_string());
        command.envs(server.variables.clone());
        command
    });

    server.write_file("password", "second");
    assert_eq!(succeed(&mut ping, ""), "Pong\n");
    renew_certificate(&server);
    assert_eq!(succeed(&mut ping, ""), "Pong\n");
    fail(&mut list, "", &["certificate"]);
    server.write_file("cert.pem", "");
    assert_eq!(succeed(&mut ping, ""), "Pong\n");

    renew_certificate(&server);
    server.signal(rustix::process::Signal::STOP);
    fail(ping.args(["--timeout", "100ms"]), "", &["cannot connect"]);
}
