use serde_json::Value;

use super::*;
use crate::support::agent::Ran;
use crate::support::{Agent, plantpost};

#[test]
fn check_goes_through_every_file_and_exits_78_if_one_is_wrong() {
    let (bad, good) = (Agent::new(&(whole() + "retry_interval = 5")), Agent::new(&whole()));
    let ran = Ran::of(bad.command("check").arg(good.file()));
    assert_eq!(ran.status, 78);
    assert!(ran.err.contains("line.toml:13: `retry_interval`") && ran.out.contains("line is valid"), "{ran:#?}");
    assert!(!good.folder().join("line.state").exists());
}

#[test]
fn check_gives_problems_and_explanations_as_json() {
    let agent = Agent::new(&whole());
    let explained = agent.ask("check --explain --json").json_lines().remove(0);
    assert!(explained["valid"] == true && explained["explain"].to_string().contains("holding:0"), "{explained}");
    agent.edit("outputs", "output");
    let ran = agent.ask("check --json");
    let problem = &serde_json::from_str::<Value>(&ran.out).unwrap()["problems"][0];
    assert_eq!((ran.status, &problem["line"], &problem["help"]), (78, &11.into(), &"did you mean `outputs`?".into()));
}

#[test]
fn a_name_that_is_not_installed_points_to_the_file_at_hand() {
    let agent = Agent::new(&whole());
    let ran = Ran::of(plantpost().args(["check", "line"]).current_dir(agent.folder()));
    assert!(ran.status == 78 && ran.err.contains("write line.toml"), "{ran:#?}");
}

#[test]
fn init_writes_a_valid_file_and_overwrites_none() {
    let agent = Agent::new("# mine");
    let run = |words: [&str; 2]| Ran::of(plantpost().args(words).current_dir(agent.folder()));
    run(["init", "press-7"]).ok();
    assert!(run(["check", "press-7.toml"]).ok().starts_with("press-7 is valid"));
    assert_eq!([run(["init", "line"]).status, run(["init", "a b"]).status], [1, 1]);
    assert_eq!(std::fs::read_to_string(agent.file()).unwrap(), "# mine");
}

#[test]
fn the_shipped_schema_is_current() {
    let shipped = std::fs::read_to_string(repository().join("config/agent.schema.json")).unwrap();
    let current = Ran::of(plantpost().arg("schema")).ok();
    assert!(shipped == current, "run: cargo run -- schema > config/agent.schema.json");
}

#[test]
fn the_schema_takes_the_examples_and_refuses_mistakes() {
    let schema = jsonschema::validator_for(&config::schema()).unwrap();
    let as_json = |text: &str| toml::from_str::<Value>(text).unwrap();
    for path in examples().into_iter().chain([repository().join("config/plant.toml")]) {
        let file = as_json(&std::fs::read_to_string(&path).unwrap());
        schema.validate(&file).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
    assert!(schema.is_valid(&as_json(&whole())));
    for mistake in ["retry_interval = \"5\"", "retry = 5", "priority = 10", "[destinations.other]"] {
        assert!(!schema.is_valid(&as_json(&(whole() + mistake))), "{mistake}");
    }
}

#[test]
fn the_examples_pass_their_own_tests_with_no_warning() {
    for path in examples() {
        let ran = Ran::of(plantpost().arg("test").arg(&path));
        assert!(ran.status == 0 && ran.err.is_empty(), "{ran:#?}");
        assert!(std::fs::read_to_string(path).unwrap().contains("[[tests]]"));
    }
}
