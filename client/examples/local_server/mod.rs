//! A real server inside the process, so that the examples and tests need no other.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use maybed_server::{Config, Server};
use tokio::sync::oneshot;

/// Stops cleanly when dropped.
pub struct LocalServer {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl LocalServer {
    pub fn start(config: Config) -> Result<Self, Box<dyn Error>> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(config.workers).enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let (started, address) = mpsc::channel();
        let thread = thread::spawn(move || {
            runtime.block_on(async {
                match Server::start(config) {
                    Ok(server) => {
                        let _ = started.send(Ok(server.address()));
                        let _ = server.run(async { drop(stopped.await) }).await;
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            });
        });
        Ok(Self { address: address.recv()??, running: Some((stop, thread)) })
    }
}

impl Drop for LocalServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// The default settings, on a free loopback port.
pub fn config(data_dir: &std::path::Path) -> Config {
    Config { listen: ([127, 0, 0, 1], 0).into(), data_dir: data_dir.into(), ..Config::default() }
}
