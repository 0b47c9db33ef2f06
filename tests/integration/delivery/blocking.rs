use super::{IN_ORDER, Line, PARALLEL, numbers, text, with_destination_keys};
use crate::support::{Mosquitto, wait_until};

#[test]
fn a_denied_eoio_message_blocks_every_destination_until_it_is_allowed() {
    let (mut mes, cloud) = (Mosquitto::start(), Mosquitto::start());
    mes.deny(&["plant/part"]);
    let (parts, levels, copies) = (mes.subscribe("plant/part"), mes.subscribe("plant/level"), cloud.subscribe("#"));
    let record = format!(
        "[destinations.cloud]\nurl = '{}'\n[notifications.record]\noutputs = ['n']\neoio = true\nsend.cloud.topic = 'copy'",
        cloud.url()
    );
    let line = Line::new(&mes.url(), &format!("{IN_ORDER}retry_interval = '100ms'{PARALLEL}{record}"));
    let _agent = line.start();
    line.count(4);

    assert_eq!(levels.wait_for(5).len(), 5);
    line.agent.wait_for_status("three attempts", |status| status["blocked"][0]["attempts"].as_u64() >= Some(3));
    let blocked = line.wait_for_block("not authorised");
    let queued = line.agent.list("main");
    assert_eq!((&blocked["uuid"], &blocked["destination"], queued.len()), (&queued[0]["uuid"], &"mes".into(), 10));
    let said = line.agent.ask("status").ok();
    assert!(
        [text(&blocked["uuid"]), "plant/part", "not authorised", "queue skip"].iter().all(|it| said.contains(it)),
        "{said}"
    );
    assert_eq!((parts.messages(), copies.messages()), (vec![], vec![]));

    mes.deny(&[]);
    for subscriber in [parts, copies] {
        let messages = subscriber.wait_for(5);
        assert_eq!(
            (numbers(&messages, "/seq"), numbers(&messages, "/data/n")),
            (vec![1, 2, 3, 4, 5], vec![0, 1, 2, 3, 4])
        );
    }
    assert_eq!(line.wait_for_queues(&[("main", 0), ("failed", 0)])["blocked"], serde_json::json!([]));
}

#[test]
fn an_eoio_group_has_an_order_of_its_own() {
    let (mes, cloud) = (Mosquitto::start(), Mosquitto::stopped(""));
    let parts = mes.subscribe("plant/part");
    let copy =
        format!("send.cloud.topic = 'copy'\n[destinations.cloud]\nurl = '{}'\neoio_group = 'cloud'", cloud.url());
    let line = Line::new(&mes.url(), &format!("{IN_ORDER}{copy}"));
    let _agent = line.start();
    line.count(2);
    assert_eq!(numbers(&parts.wait_for(3), "/seq"), [1, 2, 3]);
    assert_eq!(line.wait_for_block("cannot reach")["destination"], "cloud");
}

#[test]
fn eoio_for_the_whole_agent_queues_notifications_alphabetically() {
    let broker = Mosquitto::start();
    let subscriber = broker.subscribe("plant/#");
    let notification = |name| format!("[notifications.{name}]\noutputs = ['n']\nsend.mes.topic = 'plant/{name}'\n");
    let notifications = ["beta", "Gamma", "alpha", "Beta"].map(notification).concat();
    let line =
        Line::new(&broker.url(), &format!("[agent]\neoio = true\n[destinations.mes]\nurl = 'URL'\n{notifications}"));
    let _agent = line.start();
    let messages = subscriber.wait_for(4);
    assert_eq!(
        messages.iter().map(|it| text(&it["notification"])).collect::<Vec<_>>(),
        ["alpha", "Beta", "beta", "Gamma"]
    );
    assert_eq!(numbers(&messages, "/seq"), [1, 2, 3, 4]);
}

#[test]
fn when_retries_run_out_the_agent_exits_69_and_that_message_goes_first_next_time() {
    let mut broker = Mosquitto::start();
    let subscriber = broker.subscribe("plant/#");
    let line = Line::new(&broker.url(), &format!("{IN_ORDER}max_retries = 2\nretry_interval = '50ms'"));
    line.agent.ask("check").ok();
    let mut agent = line.start();
    subscriber.wait_for(1);
    line.agent.ask("pause").ok();
    line.count(3);
    broker.deny(&["plant/part"]);
    line.agent.ask("resume").ok();

    assert_eq!(agent.wait().code(), Some(69));
    assert!(agent.log().contains("in 3 attempts: the broker refused it: not authorised"), "{}", agent.log());
    let (status, queued) = (line.agent.status(), line.agent.list("main"));
    assert_eq!((text(&status["state"]), &status["blocked"][0]["uuid"]), ("faulty", &queued[0]["uuid"]));
    assert_eq!((numbers(&queued, "/seq"), numbers(&queued, "/attempts")), (vec![2, 3, 4], vec![3, 0, 0]));
    assert!(text(&queued[0]["last_error"]).contains("not authorised"));

    let mut again = line.agent.start();
    assert_eq!(again.wait().code(), Some(69));
    assert!(again.log().contains("in 3 attempts"), "the count starts afresh: {}", again.log());

    broker.deny(&[]);
    let _agent = line.agent.start();
    let messages = subscriber.wait_for(4);
    assert_eq!((numbers(&messages, "/seq"), &messages[1]["uuid"]), (vec![1, 2, 3, 4], &queued[0]["uuid"]));
    assert_eq!(line.agent.status()["state"], "running");
}

#[test]
fn the_status_topic_says_online_blocked_and_offline() {
    let mut broker = Mosquitto::start();
    let states = broker.subscribe("agent/state");
    let file = with_destination_keys(&format!("{IN_ORDER}retry_interval = '100ms'"), "status_topic = 'agent/state'");
    let line = Line::new(&broker.url(), &file);
    let agent = line.start();
    states.wait_for_received(1);
    broker.deny(&["plant/part"]);
    line.count(1);
    states.wait_for_received(2);
    broker.deny(&[]);
    states.wait_for_received(3);
    drop(agent);
    states.wait_for_received(4);
    let mut agent = line.start();
    states.wait_for_received(5);
    assert!(agent.terminate().success());
    let said: Vec<_> = states.wait_for_received(6).into_iter().map(|it| it.payload).collect();
    assert_eq!(said, ["online", "blocked", "online", "offline", "online", "offline"]);
    let late = broker.subscribe("agent/state");
    wait_until("the retained state", || late.received().iter().any(|it| it.payload == "offline"));
}

#[test]
fn a_broker_that_hangs_up_after_a_refusal_is_not_hammered() {
    let mut broker = Mosquitto::with("max_queued_messages 0");
    broker.deny(&["plant/part"]);
    let (link, levels) = (crate::support::Link::to(broker.port), broker.subscribe("plant/level"));
    let line =
        Line::new(&format!("mqtt://127.0.0.1:{}", link.port), &format!("{IN_ORDER}retry_interval = '1h'{PARALLEL}"));
    let _agent = line.start();
    line.wait_for_block("not authorised");
    line.count(5);
    assert_eq!(levels.wait_for(6).len(), 6);
    assert_eq!((line.wait_for_block("not authorised")["attempts"].as_u64(), link.connections()), (Some(1), 2));
}
