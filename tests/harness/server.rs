//! A `maybed serve` process on a port and in a folder of its own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, getrlimit, kill_process, prlimit, waitid,
};
use tempfile::TempDir;

use super::{BINARY, Connection, Finished, isolated, maybed, wait_until};

/// The ways in which a server ends.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    /// SIGKILL: the next start has only what was already written.
    Kill,
    /// SIGTERM, which must succeed.
    Terminate,
}

/// A server that can be stopped and started again. It is killed when dropped, and its log is
/// printed if the test failed.
pub struct Server {
    /// Where the next start listens.
    pub listen: String,
    /// The flags of the next start, beside `--listen`.
    pub flags: Vec<String>,
    /// The environment variables of the next start.
    pub variables: Vec<(&'static str, String)>,
    /// The limit on open files of the next start.
    pub open_files: Option<u32>,
    folder: TempDir,
    process: Option<(Child, JoinHandle<()>)>,
    log: Arc<Mutex<String>>,
}

impl Server {
    /// Starts a server with default settings.
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    #[track_caller]
    pub fn start_with(flags: &[&str]) -> Self {
        let mut server = Self::unstarted(flags);
        server.launch();
        server
    }

    pub fn unstarted(flags: &[&str]) -> Self {
        Self {
            listen: "127.0.0.1:0".to_owned(),
            flags: flags.iter().map(|flag| flag.to_string()).collect(),
            variables: Vec::new(),
            open_files: None,
            folder: tempfile::tempdir().unwrap(),
            process: None,
            log: Arc::default(),
        }
    }

    /// Starts the process and waits until it listens.
    #[track_caller]
    pub fn launch(&mut self) {
        self.spawn();
        assert!(self.listens(), "the server did not start");
    }

    /// Starts the process, expects it to refuse, and returns what it said.
    #[track_caller]
    pub fn fail_to_launch(&mut self) -> String {
        self.spawn();
        assert!(!self.listens(), "the server started");
        let finished = self.wait();
        assert!(matches!(finished.code, Some(1 | 2)), "{finished:?}");
        finished.stderr
    }

    #[track_caller]
    pub fn stop(&mut self, how: Stop) {
        let (signal, code) = match how {
            Stop::Kill => (Signal::KILL, None),
            Stop::Terminate => (Signal::TERM, Some(0)),
        };
        self.signal(signal);
        assert_eq!(self.wait().code, code, "the exit code");
    }

    /// Stops the server, starts it on a new port, and connects to it.
    #[track_caller]
    pub fn restart(&mut self, how: Stop) -> Connection {
        self.stop(how);
        self.launch();
        self.connect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
        // Its threads may go on answering for a moment.
        if signal == Signal::STOP {
            let ended = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(self.pid()), ended).unwrap();
        }
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        wait_until("the server exits", || self.has_exited());
        let (mut child, reader) = self.process.take().unwrap();
        reader.join().unwrap();
        Finished { code: child.wait().unwrap().code(), stdout: String::new(), stderr: self.log() }
    }

    /// Whether it has been started, and not stopped or waited for since.
    pub fn is_started(&self) -> bool {
        self.process.is_some()
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.address())
    }

    pub fn address(&self) -> SocketAddr {
        self.announced_address().expect("the server is not listening")
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.as_ref().expect("the server is not running").0)
    }

    /// What it has logged since its last start.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Its working directory.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Its default data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.folder().join("maybed-data")
    }

    /// The filters' snapshots, oldest filter first.
    pub fn snapshot_files(&self) -> Vec<PathBuf> {
        self.files("filters", "mbf")
    }

    /// The log's files, oldest first.
    pub fn log_files(&self) -> Vec<PathBuf> {
        self.files("log", "log")
    }

    /// Runs an offline command, such as `verify`, on the data directory.
    pub fn offline(&self, command: &str) -> Finished {
        maybed(&[command, self.data_dir().to_str().unwrap()])
    }

    /// Makes the running server's writes fail past this offset of any file, as on a full disk.
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        let limit = Rlimit { current: bytes, ..getrlimit(Resource::Fsize) };
        prlimit(Some(self.pid()), Resource::Fsize, limit).unwrap();
    }

    pub fn resident_bytes(&self) -> u64 {
        self.status_bytes("VmRSS:")
    }

    /// The most that has been resident since the start.
    pub fn peak_resident_bytes(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    fn status_bytes(&self, label: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
        kib.unwrap().trim().parse::<u64>().unwrap() << 10
    }

    /// Starts the process, and does not wait for it.
    pub fn spawn(&mut self) {
        assert!(self.process.is_none(), "the server is already running");
        let limit = self.open_files.map(|count| format!("ulimit -n {count} &&"));
        let mut child = isolated("sh")
            .args(["-c", &format!("{} exec \"$0\" \"$@\"", limit.unwrap_or_default()), BINARY])
            .args(["serve", "--listen", &self.listen])
            .args(&self.flags)
            .envs(self.variables.iter().cloned())
            .current_dir(self.folder())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        self.log = Arc::default();
        let (log, stderr) = (self.log.clone(), BufReader::new(child.stderr.take().unwrap()));
        let reader = thread::spawn(move || {
            stderr.lines().for_each(|line| *log.lock().unwrap() += &(line.unwrap() + "\n"));
        });
        self.process = Some((child, reader));
    }

    #[track_caller]
    fn listens(&mut self) -> bool {
        let announced = |server: &Self| server.announced_address().is_some();
        wait_until("the server listens or exits", || announced(self) || self.has_exited());
        announced(self)
    }

    fn announced_address(&self) -> Option<SocketAddr> {
        let log = self.log();
        let after = log.split_once("listening on 127.0.0.1:")?.1;
        let port = after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
        Some(([127, 0, 0, 1], port).into())
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().unwrap().0.try_wait().unwrap().is_some()
    }

    fn files(&self, folder: &str, extension: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.data_dir().join(folder)).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|found| found == extension));
        paths.sort();
        paths
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((mut child, reader)) = self.process.take() {
            let _ = (child.kill(), child.wait(), reader.join());
        }
        if thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
    }
}
