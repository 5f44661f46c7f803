//! Finding the server, and being let in.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::harness::{Server, Stop, command, fail, lines, succeed};

#[test]
fn the_server_flag_stands_on_either_side_of_the_command() {
    let mut server = Server::start();
    let address = server.address();
    for words in [format!("--server {address} ping"), format!("ping --server={address}")] {
        assert_eq!(succeed(command(&words).env("MAYBED_SERVER", "not one"), ""), "Pong\n");
    }
    let mut ping = server.command("ping --timeout 100ms");
    server.signal(rustix::process::Signal::STOP);
    fail(&mut ping, "", &["cannot connect", &address.to_string()]);
    server.stop(Stop::Kill);
}

#[test]
fn the_password_comes_from_a_variable_or_a_file() {
    let mut server = Server::unstarted(&[]);
    server.variables = vec![
        ("MAYBED_PASSWORD", "open sesame".into()),
        ("MAYBED_READ_ONLY_PASSWORD", "look".into()),
        ("MAYBED_SERVER", "for the command line".into()),
        ("MAYBED_TLS_CA", "for the command line".into()),
    ];
    server.launch();
    server.run_to_fail("ping", &["MAYBED_PASSWORD", "--password-file"]);
    let wrong =
        fail(server.command("list").env("MAYBED_PASSWORD", "guess"), "", &["wrong password"]);
    assert!(!wrong.stderr.contains("guess"));
    succeed(server.command("create f").env("MAYBED_PASSWORD", "open sesame"), "");
    server.write_file("secret", "\u{feff}open sesame\r\n");
    server.run("add f a --password-file secret");
    succeed(server.command("ping").env("MAYBED_PASSWORD_FILE", "secret"), "");
    assert_eq!(succeed(server.command("check f a").env("MAYBED_PASSWORD", "look"), ""), "Yes\ta\n");
    fail(server.command("add f b").env("MAYBED_PASSWORD", "look"), "", &["read-only"]);
}

#[test]
fn ping_works_from_the_servers_own_settings() {
    let mut server = Server::unstarted(&[]);
    server.variables = vec![("MAYBED_PASSWORD", "secret".into())];
    server.launch();
    let listen = format!("0.0.0.0:{}", server.address().port());
    succeed(command("ping").env("MAYBED_LISTEN", &listen).env("MAYBED_PASSWORD", "secret"), "");
    server.write_file("maybed.toml", format!("listen = '{listen}'\npassword = 'secret'\n"));
    succeed(command("ping").env("MAYBED_CONFIG", server.folder().join("maybed.toml")), "");
}

#[test]
fn a_tls_server_is_trusted_by_its_ca_or_by_its_own_certificate() {
    let flags = ["--tls-cert", "cert.pem", "--tls-key", "key.pem", "--unix-socket", "socket"];
    let mut server = Server::unstarted(&flags);
    let [ca, stranger] = ["ca", "stranger"].map(|name| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    });
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &ca);
    server.write_file("cert.pem", certificate.unwrap().pem());
    server.write_file("key.pem", key.serialize_pem());
    server.write_file("ca.pem", ca.pem());
    server.write_file("stranger.pem", stranger.pem());
    server.write_file("keys", lines(0..50_000));
    server.launch();

    let port = server.address().port();
    let by_name = format!("--server tls://localhost:{port}");
    let by_number = format!("--server tls://127.0.0.1:{port}");
    server.run(&format!("load f keys {by_name} --tls-ca ca.pem"));
    assert_eq!(server.run("check f --file keys --absent --server unix:socket"), "");
    server.run(&format!("ping {by_number} --tls-ca cert.pem"));
    server.run_to_fail(&format!("ping {by_number} --tls-ca ca.pem"), &["not valid for name"]);
    server
        .run_to_fail(&format!("ping {by_name} --tls-ca stranger.pem"), &["not trusted", "CA file"]);
    server.run_to_fail(&format!("ping {by_name}"), &["certificate"]);
    server.run_to_fail(&format!("ping {by_name} --tls-ca key.pem"), &["key.pem", "no PEM"]);
    server.run_to_fail("ping", &["TLS"]);
    server.run_to_fail("ping --tls-ca ca.pem", &["use tls://"]);

    let mut health_check = server.command("ping");
    health_check.env_remove("MAYBED_SERVER").env("MAYBED_LISTEN", format!("0.0.0.0:{port}"));
    succeed(health_check.env("MAYBED_TLS_CERT", "cert.pem").env("MAYBED_TLS_KEY", "key.pem"), "");
}
