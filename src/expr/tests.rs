use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Variables by name. One that is `None` is bad.
struct Plant(Vec<(&'static str, Kind, Option<Value>)>);

fn plant() -> Plant {
    let curve = Value::Array([Value::Int(3), Value::Float(9.5), Value::Int(-1)].into());
    let result = [(Arc::from("curve"), curve.clone()), ("max torque".into(), Value::Int(7))];
    Plant(vec![
        ("count", Kind::Number, Some(Value::Int(7))),
        ("big", Kind::Number, Some(Value::Int(u64::MAX.into()))),
        ("force", Kind::Number, Some(Value::F32(0.1))),
        ("nan", Kind::Number, Some(Value::F32(f32::NAN))),
        ("done", Kind::Bool, Some(Value::Bool(true))),
        ("state", Kind::Text, Some(Value::Text(" Läuft ".into()))),
        ("Motor 1", Kind::Number, Some(Value::Int(2))),
        ("curve", Kind::Unknown, Some(curve)),
        ("result", Kind::Unknown, Some(Value::Struct(result.into()))),
        ("lost", Kind::Unknown, None),
    ])
}

impl Scope for Plant {
    fn bind(&mut self, path: &[&str], _: Option<Aspect>) -> Result<Binding, Refusal> {
        let slot = self.0.iter().position(|(name, ..)| *name == path[0]);
        let unknown = || Refusal::missing("unknown").suggest(path[0], self.0.iter().map(|(name, ..)| name));
        slot.map(|slot| Binding { slot, kind: self.0[slot].1, parts: 1 }).ok_or_else(unknown)
    }
}

impl Environment for Plant {
    fn value(&self, slot: Slot) -> Outcome {
        self.0[slot].2.clone().ok_or(Unknown::because("BadNotConnected"))
    }

    fn aspect(&self, slot: Slot, aspect: Aspect) -> Outcome {
        Ok(match aspect {
            Aspect::Good | Aspect::Changed => Value::Bool(self.0[slot].2.is_some()),
            _ => Value::Null,
        })
    }

    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }
}

/// The value as JSON, or the reason why there is none.
fn shown(text: &str) -> String {
    let expr = Expr::compile(text, &mut plant()).unwrap_or_else(|errors| panic!("{text}: {errors:?}"));
    expr.evaluate(&plant()).map_or_else(|why| why.reason.to_owned(), |value| value.to_json())
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(shown(text), *expected, "{text}");
    }
}

/// Each error as the text that it points at, its message and its help.
fn errors(text: &str) -> Vec<String> {
    let describe =
        |Error { span, refusal }| format!("[{}] {}; {}", &text[span], refusal.text, refusal.help.unwrap_or_default());
    Expr::condition(text, &mut plant()).unwrap_err().into_iter().map(describe).collect()
}

fn canonical(text: &str) -> String {
    Expr::compile(text, &mut plant()).unwrap().canonical(&|slot| plant().0[slot].0.to_owned())
}

#[test]
fn operators_bind_as_an_engineer_reads_them() {
    check(&[
        ("1 + 2 * 3 - 4", "3"),
        ("10 - 3 - 2", "5"),
        ("(1 + 2) * 3", "9"),
        ("2 * (3 + 4)", "14"),
        ("-count * 2", "-14"),
        ("count & 4 != 0", "true"),
        ("1 | 2 ^ 7 & 6", "5"),
        ("1 << 2 + 1", "8"),
        ("~count & 0xFF", "248"),
        ("not count > 9 AND done", "true"),
        ("!done || TRUE && false", "false"),
        ("done ^ true", "false"),
    ]);
}

#[test]
fn integers_stay_exact_and_mix_with_floats() {
    check(&[
        ("7 / 2", "3.5"),
        ("count * 0.5", "3.5"),
        ("big - 1", "18446744073709551614"),
        ("big / 5", "3689348814741910323"),
        ("big == 18446744073709551616.0", "false"),
        ("9007199254740993 > 9007199254740992.0", "true"),
        ("count == 7.0", "true"),
        ("force == 0.1", "true"),
        ("force", "0.1"),
        ("force * 2", "0.2"),
        ("(2 - 65535) % 65536", "3"),
        ("1_000 + 0b11 + 1e-1 + 2.5E+1", "1028.1"),
        ("0x1e+1", "31"),
        ("big * big * big", "BadOutOfRange"),
        ("1 / 0.0", "BadDivisionByZero"),
    ]);
}

#[test]
fn every_function_gives_what_the_manual_says() {
    check(&[
        ("abs(-3) + abs(-0.5)", "3.5"),
        ("round(2.5) + round(-2.5) + floor(-0.5) + ceil(0.5)", "0"),
        ("round(1.005, 2)", "1.01"),
        ("round(-0.001, 1)", "0.0"),
        ("round(1250, -2)", "1300.0"),
        ("min(count, 2.5, 4)", "2.5"),
        ("MAX(curve)", "9.5"),
        ("sqrt(9) + pow(4, 0.5)", "5.0"),
        ("pow(2, 63)", "9223372036854775808"),
        ("bit(big, 63) && !bit(count, 3) && bit(-1, 15)", "true"),
        ("len(state) + len(curve)", "10"),
        ("upper(trim(state)) + lower('X')", r#""LÄUFTx""#),
        ("substring(state, 2, 2) + substring(state, 5) + substring(state, 99)", r#""äut ""#),
        ("replace('a-b-c', '-', '\\t')", r#""a\tb\tc""#),
        ("contains(state, 'äu') && contains(curve, 3.0) && !contains(curve, 'x')", "true"),
        ("string(force) + string(done)", r#""0.1true""#),
        ("number(' 007 ') + number(done) + number('0.5')", "8.5"),
        ("number('NaN')", "BadNotANumber"),
        ("now() + 90", r#""1970-01-01T00:01:30Z""#),
        ("now() + 1.5 - now()", "1.5"),
        ("result.curve[1] + result['max torque'] + `Motor 1`", "18.5"),
    ]);
}

#[test]
fn unknown_spreads_only_to_what_needs_it() {
    check(&[
        ("lost > 80", "BadNotConnected"),
        ("lost == null", "BadNotConnected"),
        ("nan > 80", "BadNotANumber"),
        ("nan != 80", "BadNotANumber"),
        ("sqrt(-1)", "BadNotANumber"),
        ("lost || true", "true"),
        ("true && lost", "BadNotConnected"),
        ("lost && false", "false"),
        ("if(good(lost), lost, 0)", "0"),
        ("if(lost, 1, 1)", "BadNotConnected"),
        ("previous(count) == null", "true"),
        ("count - previous(count)", "BadNoData"),
        ("curve[3]", "BadIndexRangeNoData"),
        ("result.other", "BadNoMatch"),
        ("curve + 1", "BadTypeMismatch"),
    ]);
}

#[test]
fn every_unknown_name_and_type_error_is_found_at_its_place() {
    assert_eq!(
        errors("cuont > 1 && state == 3 || lenn(state) > 0 && count"),
        [
            "[cuont] unknown; did you mean `count`?",
            "[state == 3] `==` cannot take text and a number; `number(…)` and `string(…)` convert a value",
            "[lenn(state)] there is no function `lenn`; did you mean `len`?",
            "[count] this is a number, where a Boolean is needed; compare it with something, as in `x != 0`",
        ]
    );
}

#[test]
fn habits_from_other_languages_are_answered_with_the_fix() {
    for (text, fix) in [
        ("count = 1", "compare with `==`"),
        ("count <> 1", "write `!=`"),
        ("0 < count < 9", "0 < x && x < 10"),
        ("count.3", "bit(x, 3)"),
        ("count", "x != 0"),
        ("2nd > 1", "backticks"),
        ("state == 'on", "no closing '"),
        ("round(1, 2, 3) > 0", "round(x, decimals)"),
        ("(done", "`)` should follow"),
        ("", "a value should follow"),
    ] {
        assert!(errors(text)[0].contains(fix), "{text}: {:?}", errors(text));
    }
}

#[test]
fn limits_refuse_the_absurd_and_allow_a_long_list_of_alarms() {
    assert!(errors(&"(".repeat(5000))[0].contains("nest at most 64"));
    assert!(errors(&"!".repeat(5000))[0].contains("nest at most 64"));
    assert!(errors(&"done || ".repeat(9000))[0].contains("at most 65536 bytes"));
    assert_eq!(shown(&("lost || ".repeat(8000) + "done")), "true");
    assert_eq!(shown(&("curve".to_owned() + &"[0]".repeat(20_000))), "BadTypeMismatch");
    let growing = (0..12).fold("'aaaaaaaa'".to_owned(), |inner, _| format!("replace({inner}, 'a', 'aaaaaaaa')"));
    assert_eq!(shown(&growing), "BadOutOfRange");
}

#[test]
fn the_canonical_form_never_changes_and_ignores_spelling() {
    assert_eq!(canonical("NOT done or (count+1>abs( -2 ))"), "((!`done`)||((`count`+1)>abs((-2))))");
    assert_eq!(canonical("if(good(lost), result.curve[0], 'x')"), r#"if(good(`lost`),((`result`["curve"])[0]),"x")"#);
    assert_eq!(canonical("(1 + 2) + 3"), canonical("1+2+3"));
    assert_ne!(canonical("1 - (2 - 3)"), canonical("1 - 2 - 3"));
}

/// Text that follows the grammar, whatever its types.
fn grammatical() -> impl Strategy<Value = String> {
    let leaves = "count|big|force|nan|done|state|curve|result|lost|null|now\\(\\)|0|1|64|-1|2\\.5|1e308|'a'|''\
        |170141183460469231731687303715884105727|\\(~170141183460469231731687303715884105727\\)";
    leaves.prop_recursive(4, 24, 3, |inner| {
        let operator = prop::sample::select(operator::Binary::INFIX.map(operator::Binary::symbol).to_vec());
        let function = prop::sample::select(function::ALL.iter().map(|it| it.name).chain(["if"]).collect::<Vec<_>>());
        prop_oneof![
            (inner.clone(), operator, inner.clone()).prop_map(|(a, operator, b)| format!("({a} {operator} {b})")),
            ("[-!~]", inner.clone()).prop_map(|(operator, a)| format!("({operator}{a})")),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("{a}[{b}]")),
            (function, prop::collection::vec(inner, 1..4)).prop_map(|(name, all)| format!("{name}({})", all.join(","))),
        ]
    })
}

/// A formula, and its truth on the scale false 0, unknown 1, true 2.
fn formula() -> impl Strategy<Value = (String, u8)> {
    let leaves = prop::sample::select(vec![("false".to_owned(), 0), ("lost".to_owned(), 1), ("done".to_owned(), 2)]);
    leaves.prop_recursive(5, 32, 2, |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(a, b)| (format!("({} && {})", a.0, b.0), a.1.min(b.1))),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| (format!("({} or {})", a.0, b.0), a.1.max(b.1))),
            inner.prop_map(|a| (format!("!{}", a.0), 2 - a.1)),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_compiles_or_gets_errors_that_point_into_it(text in r#"([-+*/%&|^<>=!~().,\[\]'"`\\ 0-9exä\n]|count|if|good|\PC){0,24}"#) {
        match Expr::compile(&text, &mut plant()) {
            Ok(expr) => drop(expr.evaluate(&plant())),
            Err(errors) => prop_assert!(!errors.is_empty() && errors.iter().all(|error| text.get(error.span.clone()).is_some())),
        }
    }

    #[test]
    fn evaluation_never_panics_or_gives_nan_and_the_canonical_form_means_the_same(text in grammatical()) {
        let Ok(expr) = Expr::compile(&text, &mut plant()) else { return Ok(()) };
        let outcome = expr.evaluate(&plant());
        prop_assert!(!outcome.as_ref().is_ok_and(|value| value.as_f64().is_some_and(f64::is_nan)));
        prop_assert_eq!(Expr::compile(&canonical(&text), &mut plant()).unwrap().evaluate(&plant()), outcome);
    }

    #[test]
    fn logic_is_kleenes((text, truth) in formula()) {
        prop_assert_eq!(shown(&text), ["false", "BadNotConnected", "true"][usize::from(truth)]);
    }

    #[test]
    fn arithmetic_on_64_bit_integers_is_exact(a: u64, b: i64, c: i32) {
        let (a, b, c) = (i128::from(a), i128::from(b), i128::from(c));
        prop_assert_eq!(shown(&format!("{a} - {b} * {c} + ({a} & {b})")), (a - b * c + (a & b)).to_string());
        prop_assert_eq!(shown(&format!("{a} + 1 > {a} && {a} + 1 != {a}")), "true");
    }
}

#[test]
fn min_and_max_of_one_value_need_an_array() {
    for text in ["max(count) > 1", "min(count * 2) > 1", "max(previous(count)) > 1", "max(state) > 1"] {
        assert!(errors(text)[0].contains("where an array is needed"), "{text}: {:?}", errors(text));
    }
    check(&[("max(curve[0])", "BadTypeMismatch"), ("min(curve[0], 99) == curve[0]", "true")]);
}

#[test]
fn only_text_can_be_looked_for_in_text() {
    assert!(errors("contains(state, 7)")[0].contains("[7] this is a number, where text is needed"));
}
