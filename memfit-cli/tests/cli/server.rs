//! A scripted HTTP server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub(crate) enum Reply {
    /// Writes these bytes and hangs up.
    Raw(String),
    /// Writes each of these after a pause of half a second.
    Slow(Vec<String>),
    /// Keeps the connection open and says nothing.
    Silence,
}

pub(crate) fn reply(status: u16, headers: &[&str], body: &str) -> Reply {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    Reply::Raw(format!(
        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    ))
}

pub(crate) struct Server {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Answers one request with each reply, in order.
    pub(crate) fn start(replies: Vec<Reply>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            let mut held_open = Vec::new();
            for reply in replies {
                let (mut stream, _) = listener.accept().unwrap();
                requests.lock().unwrap().push(head(&stream));
                match reply {
                    Reply::Raw(text) => drop(stream.write_all(text.as_bytes())),
                    Reply::Slow(pieces) => {
                        for piece in pieces {
                            std::thread::sleep(std::time::Duration::from_millis(500));
                            drop(stream.write_all(piece.as_bytes()));
                        }
                    }
                    Reply::Silence => held_open.push(stream),
                }
            }
        });
        server
    }

    /// Answers each request on a thread of its own, with what `answer` makes of its head.
    pub(crate) fn answering(answer: impl Fn(&str) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let shared = Arc::new((server.requests.clone(), answer));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || {
                    let head = head(&stream);
                    shared.0.lock().unwrap().push(head.clone());
                    stream.write_all(&shared.1(&head))
                });
            }
        });
        server
    }

    /// The head of each request so far, in lower case.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn head(stream: &TcpStream) -> String {
    let lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join("\n").to_lowercase()
}
