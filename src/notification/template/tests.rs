use fastrand::Rng;

use super::*;

/// Each `E` stands for another expression.
const FORMS: &[&str] = &[
    "(E)",
    "( E\n)",
    "E.a",
    "E . a",
    "E.0",
    "E[E]",
    "E[E:]",
    "[E, E]",
    "(E, E)",
    "{'a': E}",
    "-E",
    "not E",
    "E+E",
    "E ~ E",
    "E>E",
    "E == E",
    "E < E <= E",
    "E in E",
    "E not in E",
    "E and E",
    "E or E",
    "E if E else E",
    "E if E",
    "E is odd and E",
    "E is not gt E",
    "E is eq(E)",
    "(E is string)",
    "E|string",
    "E | first",
    "E | bool",
    "E|int ( E )",
    "E|default(E,)",
    "E | join('(')",
    "E | map('string')",
    "E | select | list",
    "E | max",
    "E|length()",
    "range(E)",
    "dict(a=E)",
];
const ATOMS: &[&str] = &["data.n", "data.list", "data", "agent", "1", "0", "true", "'é('"];
const STATEMENTS: &[&str] = &[
    "é{{ E }}",
    "{{-E -}} ",
    "{%if E%}a{% elif E -%} b{% endif %}",
    "{% for it in E if E %}{{ it }}{% endfor %}",
    "{% set it = E%}{{ it }}",
    "{% set it | replace('a', E) %}a{% endset %}{{ it }}",
];

fn fill(form: &str, depth: u32, rng: &mut Rng) -> String {
    let mut piece = |c: char| match c {
        'E' if depth == 0 || rng.u8(..3) == 0 => ATOMS[rng.usize(..ATOMS.len())].to_owned(),
        'E' => fill(FORMS[rng.usize(..FORMS.len())], depth - 1, rng),
        _ => c.into(),
    };
    form.chars().map(&mut piece).collect()
}

#[test]
fn the_edits_change_nothing_in_a_template_that_meets_no_null() {
    let vocabulary = Vocabulary { agent: "", notification: "", outputs: &[], tag: false, unit: false, active: false };
    let data = Value::parse_json(r#"{"n": 3, "list": [1, 2], "a": {"a": [0]}}"#).unwrap();
    let value_of = |name: &str| if name == "data" { data.clone() } else { Value::Text("press".into()) };
    let (plain, mut rendered, mut wrong) = (environment(), 0, Vec::new());
    for seed in 0..10_000 {
        let mut rng = Rng::with_seed(seed);
        let text = fill(STATEMENTS[rng.usize(..STATEMENTS.len())], 3, &mut rng);
        let compiled = Template::compile(&text, "text/plain", &vocabulary);
        // `x | first.a` names a filter that does not exist, which the engine misses in a branch that is not taken.
        if compiled.as_ref().is_err_and(|errors| errors[0].refusal.text.starts_with("templates have no")) {
            continue;
        }
        let found = compiled.ok().and_then(|it| it.render(value_of).ok());
        let variables = minijinja::Value::from_pairs(["data", "agent"].map(|name| (name, convert(&value_of(name)))));
        let expected = plain.render_str(&text, variables).ok().and_then(|marked| Syntax::Plain.finish(&marked));
        wrong.extend((found != expected).then(|| format!("seed {seed}: {text}: {found:?}, not {expected:?}")));
        rendered += u32::from(found.is_some());
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(rendered > 4000, "{rendered}");
}
