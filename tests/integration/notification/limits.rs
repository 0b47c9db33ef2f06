//! Templates and agent files that would need any amount of memory or time, given to the real binary under caps on both.

use std::process::Command;

use crate::support::Agent;
use crate::support::agent::Ran;

/// The kernel ends the command at this much address space, or at a minute of the processor's time.
fn capped(agent: &Agent, words: &str, megabytes: u32) -> Ran {
    let command = agent.command(words);
    let script = format!("ulimit -v {} -c 0 && ulimit -t 60 && exec \"$@\"", megabytes * 1024);
    Ran::of(Command::new("bash").args(["-c", &script, "bash"]).arg(command.get_program()).args(command.get_args()))
}

/// Its test gives the template a document with these fields, and expects this message.
fn with_template(template: &str, fields: &str, expected: &str) -> Agent {
    Agent::new(&format!(
        r#"sources.bench = {{ type = "folder", path = "." }}
        destinations.mes.url = "mqtt://127.0.0.1:1"
        [notifications.report]
        documents = "bench"
        outputs = {{ n = "doc.n", report = "doc" }}
        send.mes.topic = "plant/report"
        send.mes.payload = {{ content_type = "text/xml", template = """{template}""" }}
        [[tests]]
        name = "report"
        steps = [{{ documents = [{{ from = "bench", json = {{ {fields} }} }}], expect = [{expected}] }}]"#
    ))
}

#[test]
fn a_template_that_passes_a_limit_sends_the_record_as_an_envelope() {
    const WORK: &str = "the template needs more than 4,000,000 steps";
    const OUTPUT: &str = "the template makes more than 16 MiB";
    const DEPTH: &str = "nested more than";
    let grown = |start: &str, step: &str| {
        format!(
            "{{% set s = namespace(a={start}) %}}{{% for i in range(n) %}}{{% set s.a = {step} %}}{{% endfor %}}{{{{ s.a }}}}"
        )
    };
    let nested = |open: &str, close: &str| {
        let open = open.replace("WRAPPED", &format!("[n]{}", "|batch(1)".repeat(240)));
        format!("{}{{{{ n }}}}{}", open.repeat(100), close.repeat(100))
    };
    let cases = [
        ("{% for a in range(n) %}{% for b in range(n) %}{{ b }}{% endfor %}{% endfor %}".into(), 65535, WORK),
        ("{{ 'a\\\\nb' | indent(n) }}".into(), 4_000_000_000u64, WORK),
        (
            "{% set a = ['x' * n] %}{{ [a, 'x' * n, 'x' * n, 'x' * n, 'x' * n, 'x' * n] | length }}".into(),
            99_000_000,
            WORK,
        ),
        ("{{ ('%' ~ n ~ 'd') | format(1) }}".into(), 2_000_000_000, WORK),
        ("{{ ([1] * n) | list | length }}".into(), 99_000_000, WORK),
        ("{{ [1] | batch(n, 0) | length }}".into(), 4_000_000_000, WORK),
        ("{{ [1] | slice(n) | length }}".into(), 4_000_000_000, WORK),
        ("{{ ('x' * n) | replace('x', 'x' * n) | length }}".into(), 100_000, WORK),
        (grown("'x'", "s.a ~ s.a"), 100, WORK),
        (grown("1", "[s.a]"), 99_999, DEPTH),
        (grown("1", "s"), 1, DEPTH),
        (format!("{{% set a = 1 %}}{}{{{{ a }}}}", "{% set a = [a] %}".repeat(50_000)), 1, DEPTH),
        (nested("{% with n = WRAPPED %}", "{% endwith %}"), 1, DEPTH),
        (nested("{% for n in WRAPPED %}", "{% endfor %}"), 1, DEPTH),
        (format!("{}{{{{ n }}}}", "{% set n | zip([n]) | list %}x{% endset %}".repeat(20_000)), 1, DEPTH),
        (
            format!("{{% for a in [n] recursive %}}{{{{ loop([a]{}) }}}}{{% endfor %}}", "|batch(1)".repeat(240)),
            1,
            DEPTH,
        ),
        ("{{ ['x' * n] * n }}".into(), 100_000, OUTPUT),
        ("{{ '&' * n }}".into(), 4_000_000, OUTPUT),
        ("{% for a in [n] recursive %}{{ loop([a]) }}{% endfor %}".into(), 1, "recursion limit exceeded"),
    ];
    let wrong = cases.into_iter().filter_map(|(template, n, reason)| {
        // No message is expected, so that the test prints the one that is made.
        let ran = capped(&with_template(&template, &format!("n = {n}"), ""), "test", 900);
        let is_envelope = ran.out.contains(&format!(r#""data":{{"n":{n},"#)) && ran.out.contains("template_error");
        let shown = (ran.out.clone() + &ran.err).chars().take(400).collect::<String>();
        (!is_envelope || !ran.out.contains(reason)).then(|| format!("{template:.100}: status {}: {shown}", ran.status))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_template_goes_through_a_long_array_in_time_that_grows_no_faster() {
    let template = "{% set s = namespace(sum=0) %}{% for i in range(n) -%}
        {% set s.sum = s.sum + report.curve[i] -%} {% endfor %}{{ s.sum }}";
    let fields = format!("n = 100000, curve = [{}]", "2,".repeat(100_000));
    capped(&with_template(template, &fields, "{ payload = '200000' }"), "test", 900).ok();
}

#[test]
fn check_refuses_a_template_that_would_overflow_its_stack() {
    let chain = |link: &str, count: usize| format!("{{{{ n{} }}}}", link.repeat(count));
    let branches = |count: usize| format!("{{% if n %}}{}{{% endif %}}", "{% elif n %}".repeat(count));
    let mut templates = ["+1", "|abs", ".a", "[0]", "()", " or n", " is odd"].map(|it| chain(it, 100_000)).to_vec();
    templates.extend(["-", "not ", "(", "["].map(|prefix| format!("{{{{ {}n }}}}", prefix.repeat(100_000))));
    templates.extend([chain(" if n else n", 50_000), branches(50_000), "{% if n %}".repeat(50_000)]);
    for template in templates {
        let ran = capped(&with_template(&template, "n = 1", ""), "check", 900);
        assert_eq!(ran.status, 78, "{}: {:.300}", &template[..30], ran.err);
    }
    let table = format!("{{{{ {{{}}}[n] }}}}", (0..5000).map(|key| format!("{key}:'a',")).collect::<String>());
    capped(&with_template(&[chain("+1", 500), branches(500), table].concat(), "n = 1", "{}"), "test", 900).ok();
}

#[test]
fn an_agent_file_with_too_much_in_it_is_refused_before_it_is_parsed() {
    let array = |count: usize| format!("a = [{}]", "1,".repeat(count));
    let lines = |count: usize, line: &str| (0..count).map(|at| line.replace('N', &at.to_string())).collect();
    let comment = "#".repeat(40 << 20);
    for (own, included, reason) in [
        (array(30_000_000), String::new(), "more than 5,000,000"),
        (lines(39_000, &format!("kN{} = 1\n", ".a".repeat(60))), String::new(), "more than 600,000 tables"),
        (lines(39_000, &format!("[kN{}]\n", ".1".repeat(60))), String::new(), "more than 600,000 tables"),
        (format!("a = [{}]", "{b=1},".repeat(800_000)), String::new(), "more than 600,000 tables"),
        ("\n".repeat(6_000_000), String::new(), "more than 5,000,000"),
        (format!("include = 'more.toml'\n{}", array(100_000)), array(2_450_000), "more than 5,000,000"),
        (format!("include = 'more.toml'\n{comment}"), comment, "larger than 64 MiB"),
    ] {
        let agent = Agent::new(&own);
        std::fs::write(agent.folder().join("more.toml"), included).unwrap();
        let ran = capped(&agent, "check", 500);
        assert!(ran.status == 78 && ran.err.contains(reason) && ran.err.len() < 1000, "{:.1000}", ran.err);
    }
}

#[test]
fn a_line_of_a_million_mistakes_is_refused_without_looking_into_each() {
    let ran = capped(&Agent::new(&"a=".repeat(2_400_000)), "check", 1500);
    assert_eq!(ran.status, 78, "{:.1000}", ran.err);
}

#[test]
fn a_huge_list_in_a_cell_of_a_tag_list_is_refused() {
    let agent = Agent::new("sources.plc = { type = 'modbus', url = 'tcp://127.0.0.1:1', tags_file = 'tags.csv' }");
    let list = format!("name;address;invalid\na;holding:0;[{}]\n", "1,".repeat(4_000_000));
    std::fs::write(agent.folder().join("tags.csv"), list).unwrap();
    let ran = capped(&agent, "check", 500);
    assert_eq!(ran.status, 78, "{:.1000}", ran.err);
}

#[test]
fn an_agent_file_with_100_000_tags_and_10_000_notifications_loads() {
    let tag = |at| format!("r{at} = {{ address = 'holding:{at}', type = 'i16', scale = 0.1, deadband = 0.5 }}\n");
    let tags: String = (0..50_000).map(tag).collect();
    let source =
        |name| format!("[sources.{name}]\ntype = 'modbus'\nurl = 'tcp://127.0.0.1:1'\n[sources.{name}.tags]\n{tags}");
    let notification = |at| {
        format!(
            "[notifications.n{at}]\ntrigger = 'on_true'\ncondition = 'a.r{at} > b.r{at}'\nsend.mes.topic = 'p/{at}'\n"
        )
    };
    let notifications: String = (0..10_000).map(notification).collect();
    let text = [source("a"), source("b"), notifications, "[destinations.mes]\nurl = 'mqtt://127.0.0.1:1'".into()];
    assert!(capped(&Agent::new(&text.concat()), "check", 1200).ok().contains("10000 notifications"));
}
