//! A package registry on loopback that serves a folder. It also plays the user's own HTTP proxy, so it can
//! stand behind any host's name, and no test needs a resolver or another machine.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::Sandbox;

pub struct Registry {
    pub port: u16,
    hosts: Arc<Mutex<Vec<String>>>,
}

impl Registry {
    pub fn serving(folder: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self { port: listener.local_addr().unwrap().port(), hosts: Arc::default() };
        let hosts = registry.hosts.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (folder, hosts) = (folder.clone(), hosts.clone());
                std::thread::spawn(move || serve(stream, &folder, &hosts));
            }
        });
        registry
    }

    /// Has everything in `sandbox` send its requests for other machines here.
    pub fn stand_in_for_the_network(&self, sandbox: &mut Sandbox) {
        for name in ["http_proxy", "https_proxy"] {
            sandbox.env.insert(name.into(), format!("http://127.0.0.1:{}", self.port).into());
        }
        sandbox.env.insert("no_proxy".into(), "127.0.0.1,localhost".into());
    }

    pub fn was_asked_as(&self, host: &str) -> bool {
        self.hosts.lock().unwrap().iter().any(|asked| asked.split(':').next() == Some(host))
    }
}

fn serve(mut stream: TcpStream, folder: &Path, hosts: &Mutex<Vec<String>>) -> Option<()> {
    let mut lines = BufReader::new(stream.try_clone().ok()?).lines().map_while(Result::ok);
    loop {
        let head: Vec<String> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let [method, target, _] = head.first()?.split(' ').collect::<Vec<_>>()[..] else { return None };
        let host = head.iter().find_map(|line| Some(line.to_lowercase().strip_prefix("host: ")?.to_owned()));
        hosts.lock().unwrap().extend(host);
        if method == "CONNECT" {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
            continue;
        }
        let path = target
            .strip_prefix("http://")
            .and_then(|rest| rest.split_once('/'))
            .map_or(target, |(_, path)| path);
        let file = folder.join(path.trim_start_matches('/'));
        let choices = [file.join("index.html"), file.join("index.json")];
        let file = choices.into_iter().find(|index| index.is_file()).unwrap_or(file);
        let kind = if file.ends_with("index.html") { "text/html" } else { "application/json" };
        let (status, body) = std::fs::read(file).map_or((404, Vec::new()), |body| (200, body));
        let head = format!(
            "HTTP/1.1 {status} Served\r\ncontent-type: {kind}\r\ncontent-length: {}\r\nconnection: close",
            body.len()
        );
        let body = if method == "HEAD" { &[] } else { &body[..] };
        return stream.write_all(&[head.as_bytes(), b"\r\n\r\n", body].concat()).ok();
    }
}
