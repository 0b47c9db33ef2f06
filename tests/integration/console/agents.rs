//! Agents that are stopped, hung, broken, new or large.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Console, Line, whole};
use crate::support::{Agent, wait_for, wait_until};

fn topics(found: &Value) -> Vec<&str> {
    found["messages"].as_array().unwrap().iter().map(|message| message["topic"].as_str().unwrap()).collect()
}

#[test]
fn a_killed_agents_queue_is_paged_filtered_and_changed_and_the_agent_can_start_meanwhile() {
    let mut line = Line::new("");
    drop(line.blocked(&["a", "b", "c", "d", "e"]));
    let (agent, console) = (&line.agent, Console::start(&[line.agent.folder()]));
    let site = &console.operator;
    site.wait_for_agent(agent, "the status", |it| it["state"] == "stopped" && it["queued"] == 5);
    let find = |more| site.get("messages", whole(agent, "main", more));

    let first = find(json!({ "purpose": "list", "most": 3 }));
    let second = find(json!({ "purpose": "list", "most": 3, "from": first["next"] }));
    assert_eq!([topics(&first), topics(&second)].concat(), ["plant/a", "plant/b", "plant/c", "plant/d", "plant/e"]);
    assert!(second["next"].is_null() && first["messages"][0]["payload"].is_null());
    let counted = site.count(agent, "Delete", json!({ "uuids": [] }));
    assert_eq!((topics(&counted).len(), &counted["count"]), (5, &json!(5)));

    let double = site.count(agent, "Delete", json!({ "uuids": [], "topic": "+/d" }));
    assert_eq!(site.act(agent, &double, false)["changed"], 1);
    let entry = agent.ask("queue history --json").json_lines().remove(0);
    assert_eq!([&entry["who"], &entry["what"]], ["console (operator)", "delete --topic +/d in main"]);
    agent.ask("queue delete --topic +/e --yes").ok();
    site.wait_for_agent(agent, "the command's change", |it| it["queued"] == 3);

    line.set_serial("later");
    let _running = agent.start();
    site.wait_for_agent(agent, "the start", |it| it["state"] == "running" && it["queued"] == 4);
    site.get("pause", json!({ "agent": agent.file(), "reason": "to look" }));
    let job = site.act(agent, &counted, true);
    assert_eq!([&job["changed"], &job["missed"]], [3, 2]);
    assert_eq!(topics(&find(json!({ "purpose": "list", "most": 9 }))), ["plant/later"]);
}

#[test]
fn a_hung_agent_and_a_broken_file_hide_and_delay_no_other() {
    let line = Line::new("");
    let other = Agent::new(&std::fs::read_to_string(line.agent.file()).unwrap());
    let (hung, _running) = (line.agent.start(), other.start());
    let console = Console::start(&[line.agent.folder(), other.folder()]);
    let site = &console.operator;
    site.wait_for_agent(&line.agent, "the status", |it| it["state"] == "running");

    hung.signal(Signal::STOP);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| site.post("history", &json!({ "agent": line.agent.file() }), &[]));
        site.get("pause", json!({ "agent": other.file(), "reason": "to see" }));
        site.wait_for_agent(&other, "the pause", |it| it["state"] == "paused");
        let seen = site.wait_for_agent(&line.agent, "the silence", |it| it["state"].is_null());
        assert_eq!(seen["troubles"][0]["grave"], true);
        hung.signal(Signal::CONT);
        waiting.join().unwrap();
    });
    site.wait_for_agent(&line.agent, "the recovery", |it| it["state"] == "running");

    let broken = other.folder().join("broken.toml");
    std::fs::write(&broken, "state-dir = 'x'\npassword = 'hidden").unwrap();
    let view = || site.get("view", json!({ "agent": broken }));
    let seen = wait_for("the new file", || Some(view().to_string()).filter(|it| it.contains("cannot be used")));
    assert!(seen.contains("paused") && !seen.contains("hidden"), "{seen}");
    std::fs::remove_file(&broken).unwrap();
    wait_until("the file to go", || view()["agent"].is_null());
}

#[test]
fn values_are_filtered_and_paged_and_a_64_bit_integer_stays_exact() {
    let line = Line::new("");
    let tags: String = (0..250).map(|n| format!("tags.t{n:03} = {{ address = 'holding:{}' }}\n", 200 + n)).collect();
    line.agent
        .edit("tags.serial", &format!("{tags}tags.Big = {{ address = 'holding:100', type = 'u64' }}\ntags.serial"));
    line.agent.edit(r#"["serial"]"#, r#"["plc.*"]"#);
    line.plc.set_registers(100, &[u16::MAX; 4]);
    let (_running, console) = (line.agent.start(), Console::start(&[line.agent.folder()]));
    let values =
        |text, page| console.viewer.get("values", json!({ "agent": line.agent.file(), "text": text, "page": page }));

    wait_until("every tag", || values("", 0)["total"] == 252);
    assert_eq!([0, 2, 9].map(|page| values("", page)["rows"].as_array().unwrap().len()), [100, 52, 52]);
    assert_eq!(values("big", 0)["rows"][0]["value"], u64::MAX.to_string());
}
