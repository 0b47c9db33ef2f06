//! An act reports only what it has seen.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use super::{Bench, assert_says};

/// Stands before the agent's control socket. It passes on the first request that holds `word`, and then hangs
/// up without the answer. Other requests are answered.
pub fn lose_the_answer_to(bench: &Bench, word: &'static str) {
    let [socket, real] = ["control.sock", "real.sock"].map(|name| bench.agent.folder().join("line.state").join(name));
    std::fs::rename(&socket, &real).unwrap();
    let listener = UnixListener::bind(socket).unwrap();
    let relay = move |mut client: UnixStream| -> std::io::Result<()> {
        let mut agent = BufReader::new(UnixStream::connect(&real)?);
        for request in BufReader::new(client.try_clone()?).lines() {
            let (request, mut reply) = (request?, String::new());
            writeln!(agent.get_mut(), "{request}")?;
            agent.read_line(&mut reply)?;
            if request.contains(word) {
                break;
            }
            client.write_all(reply.as_bytes())?;
        }
        Ok(())
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let relay = relay.clone();
            std::thread::spawn(move || relay(client));
        }
    });
}

#[test]
fn without_an_answer_the_outcome_is_not_known() {
    let bench = Bench::offline("");
    let _agent = bench.agent.start();
    bench.give(4, "part", ("main", 4));
    lose_the_answer_to(&bench, "author");
    for command in ["queue delete --all", "pause"] {
        let ran = bench.agent.ask(command);
        assert!(ran.status == 1 && !ran.out.contains("Deleted"), "{ran:?}");
        assert_says(&ran.err, &["outcome is not known", "queue history"]);
    }
    assert_eq!((bench.agent.list("main").len(), &bench.agent.status()["paused"]), (0, &true.into()));
}

#[test]
fn a_resubmitted_file_that_fails_again_is_reported_with_its_reason() {
    for is_running in [true, false] {
        let bench = Bench::offline("");
        let mut agent = bench.agent.start();
        bench.give(1, "odd", ("suspended", 1));
        assert!(is_running || agent.terminate().success());
        let (uuid, reason) = (bench.column("suspended", "uuid").remove(0), bench.column("suspended", "last_error"));
        let ran = bench.agent.ask(&format!("queue resubmit {uuid}"));
        assert_eq!(ran.status, 1, "{ran:?}");
        assert_says(&ran.err, &["Failed again: 1", &uuid, &reason[0], "--file"]);

        let copy = bench.agent.folder().join("copy.csv");
        std::fs::write(&copy, "kind,n\npart,0\n").unwrap();
        bench.agent.ask(&format!("queue resubmit {uuid} --file {}", copy.display())).ok();
        assert_eq!(bench.column("main", "topic"), ["plant/part"]);
    }
}

#[test]
fn a_resubmitted_file_that_no_pipeline_has_taken_yet_is_no_success() {
    let bench = Bench::offline("");
    let mut agent = bench.agent.start();
    bench.give(1, "odd", ("suspended", 1));
    agent.terminate();
    bench.agent.edit("settle", "no_such_key");
    let ran = bench.agent.ask("queue resubmit --queue suspended --all");
    assert!(ran.status == 1 && ran.err.contains("Not through the pipeline yet: 1"), "{ran:?}");
}

#[test]
fn resume_says_what_still_holds_delivery() {
    let bench = Bench::offline("");
    let mut agent = bench.agent.start();
    bench.agent.ask("pause").ok();
    bench.agent.ask("pause row").ok();
    let ran = bench.agent.ask("resume row");
    assert!(ran.status == 1 && !ran.out.contains("resumed"), "{ran:?}");
    assert_says(&ran.err, &["all delivery is paused", "`plantpost resume "]);

    assert_eq!(bench.agent.ask("resume").ok(), "delivery is resumed\n");
    assert_says(&bench.agent.ask("resume").ok(), &["was not paused"]);
    agent.terminate();
    bench.agent.ask("pause").ok();
    assert_says(&bench.agent.ask("resume").ok(), &["the agent is not running"]);
}

#[test]
fn a_name_that_neither_the_file_nor_the_queue_knows_is_refused() {
    let bench = Bench::offline("");
    let mut agent = bench.agent.start();
    bench.give(2, "good", ("main", 2));
    for (command, nearest) in [
        ("queue skip --notification rwo", "row"),
        ("queue delete --destination mse", "mes"),
        ("queue list --notification Row", "row"),
        ("queue export --source bnech", "bench"),
        ("pause rwo", "row"),
    ] {
        let ran = bench.agent.ask(command);
        assert!(ran.status == 1 && ran.err.contains(&format!("did you mean `{nearest}`?")), "{ran:?}");
    }
    bench.agent.ask("queue list --queue suspended --source bench").ok();
    bench.agent.ask("queue skip --notification $damaged").ok();

    agent.terminate();
    bench.agent.edit("notifications.row", "notifications.renamed");
    bench.agent.ask("queue list --queue failed --notification row").ok();
    assert_says(&bench.agent.ask("queue delete --notification row").ok(), &["Deleted 2 messages."]);
    assert_eq!(bench.agent.ask("queue delete --notification row").status, 1);
}
