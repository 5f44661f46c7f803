//! A plain connection that speaks text or RESP. It shares no code with the server's codecs.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::PATIENCE;

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    /// Sends a text command, and returns its reply without the last newline.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        self.send(format!("{command}\n")).unwrap();
        self.read_text().unwrap().trim_end_matches('\n').to_owned()
    }

    /// Sends a text command that must answer `Done`.
    #[track_caller]
    pub fn done(&mut self, command: &str) {
        assert_eq!(self.ask(command), "Done", "{command}");
    }

    /// Sends a text command that must fail in a way that bloomd's clients notice.
    #[track_caller]
    pub fn refused(&mut self, command: &str) -> String {
        let reply = self.ask(command);
        assert!(reply.starts_with("Client Error: "), "{command:.100} got {reply:.100}");
        reply
    }

    /// One value from a filter's `info`.
    #[track_caller]
    pub fn info(&mut self, name: &str, word: &str) -> String {
        let info = self.ask(&format!("info {name}"));
        let value = info.lines().find_map(|line| line.strip_prefix(word)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {word} in {info:?}")).to_owned()
    }

    /// The names in `list`.
    #[track_caller]
    pub fn names(&mut self) -> Vec<String> {
        let list = self.ask("list");
        list.lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect()
    }

    /// Sends a RESP command whose words hold no spaces, and returns its reply as it came.
    #[track_caller]
    pub fn call(&mut self, command: &str) -> String {
        self.send_resp(command.split(' ')).unwrap();
        self.read_resp().unwrap()
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn send_resp<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) -> io::Result<()> {
        let words: Vec<_> = words.into_iter().map(|w| format!("${}\r\n{w}\r\n", w.len())).collect();
        self.send(format!("*{}\r\n{}", words.len(), words.concat()))
    }

    /// One line, or one block from `START` to `END`.
    pub fn read_text(&mut self) -> io::Result<String> {
        let mut reply = self.read_line()?;
        while reply.starts_with("START\n") && !reply.ends_with("\nEND\n") {
            reply += &self.read_line()?;
        }
        Ok(reply)
    }

    /// One RESP2 or RESP3 value, with all that it contains.
    pub fn read_resp(&mut self) -> io::Result<String> {
        let mut reply = self.read_line()?;
        match (reply.as_bytes()[0], reply.get(1..).and_then(|n| n.trim().parse::<usize>().ok())) {
            (b'$' | b'=' | b'!', Some(length)) => {
                let mut bytes = vec![0; length + 2];
                self.0.read_exact(&mut bytes)?;
                reply += &String::from_utf8_lossy(&bytes);
            }
            (marker @ (b'*' | b'~' | b'>' | b'%'), Some(length)) => {
                for _ in 0..if marker == b'%' { 2 * length } else { length } {
                    reply += &self.read_resp()?;
                }
            }
            _ => {}
        }
        Ok(reply)
    }

    /// All that arrives until the server closes the connection.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection stayed open");
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    fn read_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        if line.ends_with('\n') { Ok(line) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}
