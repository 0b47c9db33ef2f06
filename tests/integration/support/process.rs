use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal};

use super::wait_for;

type Lines = Arc<Mutex<Vec<String>>>;

/// A child whose output is collected. Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    name: String,
    out: Lines,
    err: Lines,
    readers: Vec<JoinHandle<()>>,
}

/// Runs a script in `tests/peers` with the Python that `tests/run` prepares.
pub fn python(script: &str) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(root.join("target/peers/bin/python"));
    command.arg("-uB").arg(root.join("tests/peers").join(script));
    command
}

fn collect(stream: impl Read + Send + 'static) -> (Lines, JoinHandle<()>) {
    let lines = Lines::default();
    let sink = lines.clone();
    let reader = std::thread::spawn(move || {
        for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            sink.lock().unwrap().push(String::from_utf8_lossy(&line).into_owned());
        }
    });
    (lines, reader)
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|cause| panic!("cannot start {name} ({cause}); use tests/run"));
        let (out, out_reader) = collect(child.stdout.take().unwrap());
        let (err, err_reader) = collect(child.stderr.take().unwrap());
        Self { child, name, out, err, readers: vec![out_reader, err_reader] }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The lines of standard output so far.
    pub fn lines(&self) -> Vec<String> {
        self.out.lock().unwrap().clone()
    }

    pub fn line_count(&self) -> usize {
        self.out.lock().unwrap().len()
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        self.err.lock().unwrap().join("\n")
    }

    /// Waits for a line of standard output that holds `text`.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        wait_for(text, || self.out.lock().unwrap().iter().find(|line| line.contains(text)).cloned())
    }

    /// Waits for a line of standard error that holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(text, || self.err.lock().unwrap().iter().find(|line| line.contains(text)).cloned())
    }

    /// Writes a line to standard input.
    pub fn tell(&self, line: &str) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the process to end, and for all of its output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = wait_for("a process to end", || self.child.try_wait().unwrap());
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());
        status
    }

    /// Stops it cleanly.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let lines = self.err.lock().unwrap();
            eprintln!("--- {} said:\n{}", self.name, lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
