//! What networks and brokers do to deliveries.

use rustix::process::Signal;
use serde_json::Value;

use super::{IN_ORDER, Line, PARALLEL, numbers, text, with_destination_keys};
use crate::support::{Link, Mosquitto, wait_until};

fn through(link: &Link) -> String {
    format!("mqtt://127.0.0.1:{}", link.port)
}

/// A notification whose message has about `size` bytes when `n` is 1, and is small otherwise.
fn large(size: usize, keys: &str) -> String {
    let template = format!(r#"{{"n":{{{{ n }}}},"fill":"{{% if n == 1 %}}{}{{% endif %}}"}}"#, "x".repeat(size));
    let payload = format!("{{ content_type = 'application/json', template = '{template}' }}");
    format!(
        "[notifications.large]\noutputs = ['n']\nsend.mes = {{ topic = 'plant/large', payload = {payload} }}\n{keys}\n"
    )
}

#[test]
fn a_silent_link_is_noticed_and_what_went_into_it_arrives_once() {
    let broker = Mosquitto::start();
    let (link, subscriber) = (Link::to(broker.port), broker.subscribe("plant/#"));
    let line = Line::new(&through(&link), &with_destination_keys(IN_ORDER, "keep_alive = '2s'"));
    let agent = line.start();
    subscriber.wait_for(1);
    link.silence();
    line.count(3);
    agent.wait_for_log("gone silent");
    link.mend();
    line.agent.wait_until_drained();
    assert_eq!(numbers(&subscriber.wait_for(4), "/seq"), [1, 2, 3, 4]);
}

#[test]
fn an_agent_whose_broker_is_down_queues_and_then_sends_a_fresh_alarm_before_the_backlog() {
    let broker = Mosquitto::start();
    let (link, subscriber) = (Link::to(broker.port), broker.subscribe("plant/#"));
    link.cut();
    let sends: String =
        (0..100).map(|index| format!("send.s{index} = {{ to = 'mes', topic = 'plant/{index}' }}\n")).collect();
    let alarm = "[notifications.alarm]\ntrigger = 'on_true'\ncondition = 'n == 20'\npriority = 9\nsend.mes.topic = 'plant/alarm'";
    let line = Line::new(
        &through(&link),
        &format!("[agent]\nmax_dispatch_threads = 1000\n{IN_ORDER}{PARALLEL}{sends}{alarm}"),
    );
    let _agent = line.start();
    line.count(20);
    line.wait_for_queues(&[("main", 21 * 102 + 1)]);

    link.mend();
    let messages = subscriber.wait_for(21 * 102 + 1);
    let first_parallel = messages.iter().find(|message| message["seq"].is_null()).unwrap();
    assert_eq!(first_parallel["notification"], "alarm");
    let status = line.wait_for_queues(&[("main", 0), ("failed", 0)]);
    assert!(messages.iter().all(|message| message["redelivery_count"] == 0));
    assert_eq!((link.connections(), &status["destinations"][0]["delivered"]), (1, &Value::from(21 * 102 + 1)));
}

#[test]
fn a_message_over_the_brokers_limit_is_named_with_both_sizes() {
    let broker = Mosquitto::with("max_packet_size 1000");
    let (link, subscriber) = (Link::to(broker.port), broker.subscribe("plant/#"));
    let line = Line::new(&through(&link), &format!("{IN_ORDER}{}", large(3000, "")));
    let _agent = line.start();
    line.count(2);
    line.wait_for_queues(&[("main", 0), ("failed", 1)]);
    let error = line.agent.list("failed")[0]["last_error"].to_string();
    assert!(error.contains("too large: its packet has 3") && error.contains("allows 1000"), "{error}");
    assert_eq!((subscriber.wait_for_received(5).len(), link.connections()), (5, 1));
}

#[test]
fn a_message_that_makes_the_broker_drop_the_connection_is_set_aside() {
    let broker = Mosquitto::start();
    let (link, subscriber) = (Link::to(broker.port), broker.subscribe("plant/part"));
    // Mosquitto hangs up on a topic of more than 200 levels.
    let deep = format!("[notifications.deep]\noutputs = ['n']\nsend.mes.topic = '{}x'", "a/".repeat(300));
    let line = Line::new(&through(&link), &format!("{IN_ORDER}{deep}"));
    let _agent = line.start();
    line.wait_for_queues(&[("main", 0), ("failed", 1)]);
    assert!(text(&line.agent.list("failed")[0]["last_error"]).contains("drops the connection"));
    let connections = link.connections();
    line.count(3);
    line.wait_for_queues(&[("main", 0), ("failed", 4)]);
    assert_eq!(numbers(&subscriber.wait_for(4), "/seq"), [1, 2, 3, 4]);
    assert!(connections <= 6 && link.connections() == connections, "{connections}, then {}", link.connections());
}

#[test]
fn a_message_of_200_kb_is_delivered() {
    let broker = Mosquitto::start();
    let subscriber = broker.subscribe("plant/large");
    let line = Line::new(&broker.url(), &format!("{IN_ORDER}{}", large(200_000, "eoio = true")));
    let _agent = line.start();
    line.count(2);
    let sizes: Vec<_> = subscriber.wait_for(3).iter().map(|message| text(&message["fill"]).len()).collect();
    assert_eq!(sizes, [0, 200_000, 0]);
}

#[test]
fn a_topic_that_a_value_makes_empty_or_too_long_is_refused_with_the_cause() {
    let broker = Mosquitto::start();
    let link = Link::to(broker.port);
    let name = format!("if(n == 0, '', if(n == 1, replace('{0}', 'x', '{0}'), 'good'))", "x".repeat(300));
    let named = format!("[notifications.named]\noutputs.name = \"{name}\"\nsend.mes.topic = '{{name}}'");
    let subscriber = broker.subscribe("good");
    let line = Line::new(&through(&link), &format!("[destinations.mes]\nurl = 'URL'\n{named}"));
    let _agent = line.start();
    line.count(2);
    subscriber.wait_for(1);
    line.wait_for_queues(&[("main", 0), ("failed", 2)]);
    let errors: Vec<_> = line.agent.list("failed").iter().map(|it| text(&it["last_error"]).to_owned()).collect();
    assert_eq!(errors, ["its topic is empty", "its topic has 90000 bytes, and MQTT allows 65535"]);
    assert_eq!(link.connections(), 1);
}

#[test]
fn two_agents_with_one_client_id_both_say_so() {
    let broker = Mosquitto::start();
    let file = with_destination_keys(IN_ORDER, "client_id = 'twin'");
    let lines = [Line::new(&broker.url(), &file), Line::new(&broker.url(), &file)];
    let agents = lines.each_ref().map(Line::start);
    for (line, agent) in lines.iter().zip(&agents) {
        agent.wait_for_log("another client may be using the client id twin: give each its own `client_id`");
        line.agent
            .wait_for_status("the problem", |status| status["destinations"][0]["problem"].to_string().contains("twin"));
    }
}

/// Leaves the broker holding two accepted messages, and restarts it empty before their PUBRELs.
fn lose_accepted_messages(keys: &str) -> (Line, crate::support::Process, Mosquitto, Link) {
    let mut broker = Mosquitto::with("log_type all");
    let link = Link::to(broker.port);
    let file = format!("[agent]\ncommit_interval = '1h'\n{}{PARALLEL}", with_destination_keys(IN_ORDER, keys));
    let line = Line::new(&through(&link), &file);
    link.cut();
    let agent = line.start();
    link.mend();
    wait_until("two PUBRECs", || broker.process().log().matches("Sending PUBREC").count() == 2);
    assert!(!broker.process().log().contains("PUBREL"));
    link.cut();
    broker.restart();
    (line, agent, broker, link)
}

#[test]
fn messages_that_a_broker_loses_between_pubrec_and_pubrel_are_sent_again() {
    let (line, agent, broker, link) = lose_accepted_messages("");
    let subscriber = broker.subscribe("plant/#");
    link.mend();
    agent.wait_for_log("2 messages are in doubt");
    line.agent.edit("'1h'", "'0s'");
    agent.signal(Signal::HUP);
    assert_eq!(numbers(&subscriber.wait_for(2), "/redelivery_count"), [1, 1]);
    line.agent.wait_until_drained();
}

#[test]
fn with_in_doubt_hold_an_operator_decides() {
    let (line, agent, broker, link) = lose_accepted_messages("in_doubt = 'hold'");
    let subscriber = broker.subscribe("plant/#");
    link.mend();
    line.wait_for_block("in doubt");
    line.agent.edit("'1h'", "'0s'");
    agent.signal(Signal::HUP);
    line.count(1);
    line.wait_for_queues(&[("main", 2), ("in-doubt", 1)]);
    assert_eq!(subscriber.wait_for(1)[0]["data"]["n"], 1);

    line.agent.ask("queue retry").ok();
    assert_eq!(numbers(&subscriber.wait_for(3)[1..], "/seq"), [1, 2]);
    line.agent.ask("queue resubmit --queue in-doubt --all").ok();
    assert_eq!(numbers(&subscriber.wait_for(4), "/redelivery_count"), [0, 1, 0, 1]);
}
