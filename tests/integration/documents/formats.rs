//! Files as benches and spreadsheets write them.

use serde_json::json;

use super::read;

fn utf_16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_way_to_write_a_table_gives_the_same_documents() {
    let clean = json!([{"serial": "007", "who": "Jürgen", "torque": "4.5"}, {"serial": "008", "who": "Åsa", "torque": "1250.25"}]);
    let plain = "serial,who,torque\n007,Jürgen,4.5\n008,Åsa,1250.25\n";
    let german = "serial;who;torque\r\n007;Jürgen;4,5\r\n008;Åsa;1.250,25\r\n";
    let csv = |options: &str| format!("disassemble = [{{ format = 'csv', {options} }}]");
    let cases: [(String, Vec<u8>); 13] = [
        (String::new(), plain.into()),
        (String::new(), format!("\u{feff}{german}").into()),
        (String::new(), utf_16(&plain.replace(',', "\t"))),
        ("encoding = 'windows-1252'".into(), utf_16(plain)),
        (String::new(), plain.replace('\n', "\r").into()),
        (String::new(), format!("sep=;\nShift report, line 3;;\n\n;;\n{german};;\n").into()),
        (String::new(), plain.replace(',', " , ").replace('\n', ",\n\n").into()),
        (String::new(), "serial,who,torque\n=\"007\",\"Jürgen\",\"4,5\"\nserial,who,torque\n008,Åsa,1250.25".into()),
        (csv("skip_lines = 2"), format!("[Bench]\nOperator;Ann\n{german}").into()),
        (csv("columns = ['serial', 'who', 'torque']"), "007|Jürgen|4.5\n008|Åsa|1250.25".into()),
        (String::new(), clean.to_string().into()),
        (String::new(), format!("{}\r\n\r\n{}\r\n", clean[0], clean[1]).into()),
        (
            "disassemble = [{ format = 'json', envelope = 'a.rows' }]".into(),
            json!({"a": {"rows": clean}}).to_string().into(),
        ),
    ];
    for (keys, bytes) in cases {
        let seen = read(&keys, &bytes);
        assert_eq!(seen.data(), clean, "{}: {:?}", bytes.escape_ascii(), seen.set_aside);
    }
}

#[test]
fn every_way_to_write_xml_gives_the_same_documents() {
    let cases: [&[u8]; 4] = [
        "<All><R><serial>007</serial><who>Jü &amp; Co</who></R></All>".as_bytes(),
        b"<?xml version='1.0' encoding='ISO-8859-1'?>\r\n<!-- c --><All><R serial='007' who='J\xfc &amp; Co'/></All>",
        b"<s:Body xmlns:s='urn:s'><b:All xmlns:b='urn:b'><b:R xmlns='urn:r' b:serial='007'>
            <who> J&#252; <![CDATA[& Co]]>\n</who></b:R></b:All></s:Body>",
        &utf_16("<?xml version='1.0' encoding='UTF-16'?><All><R serial='007'><who>Jü &amp; Co</who></R></All>"),
    ];
    for bytes in cases {
        let seen = read("disassemble = [{ format = 'xml', envelope = 'All' }]\nschemas.R = 'any.json'", bytes);
        assert_eq!(seen.data(), json!([{"serial": "007", "who": "Jü & Co"}]), "{:?}", seen.set_aside);
    }
}

#[test]
fn repeated_elements_are_an_array_and_text_beside_attributes_is_value() {
    let seen = read("", "<R><step>a</step><torque unit='Nm'>4.5</torque><step>b</step><note xsi:nil='true'/></R>");
    assert_eq!(seen.data(), json!([{"step": ["a", "b"], "torque": {"unit": "Nm", "value": "4.5"}, "note": null}]));
}

#[test]
fn a_schema_gives_text_its_types() {
    let agent = super::agent("mqtt://127.0.0.1:1", "", "");
    let schema = json!({"$defs": {"n": {"type": "integer"}}, "properties": {
        "id": {"type": "string"}, "ok": {"type": "boolean"}, "spare": {"type": "number"},
        "step": {"type": "array", "items": {"properties": {"n": {"$ref": "#/$defs/n"}}}}}});
    let path = agent.folder().join("typed.json");
    std::fs::write(&path, schema.to_string()).unwrap();
    let seen = read(&format!("schemas.R = {path:?}"), "<R id='007' ok='True'><spare/><step n='01'/></R>");
    assert_eq!(seen.data(), json!([{"id": "007", "ok": true, "step": [{"n": 1}]}]));
}

#[test]
fn what_could_be_read_two_ways_is_refused_with_the_cause() {
    let cases: [(&str, &[u8], &str); 9] = [
        ("", b"Operator;Ann\nserial;who;torque\n007;Bo;4,5\n", "set `skip_lines`"),
        ("", b"serial,torque\n007,4,5\n008,4,75\n", "decimal commas"),
        ("", b"007,4.5\n008,4.75\n", "name the `columns`"),
        ("", b"a,b,a\n1,2,3\n", "two columns are named `a`"),
        ("", b"hello, world", "no rows"),
        ("", b"a,b\n1,2\n3,J\xfcrgen\n", "line 3: this is not UTF-8 text; set `encoding`"),
        ("", &super::stages::gzip(b"{}"), "decode = [\"gzip\"]"),
        ("schemas.R = 'result.json'", b"serial;torque\n1;4,5\n2;1.250\n", "`1.250` is ambiguous"),
        ("", b"<!DOCTYPE r [<!ENTITY e SYSTEM 'result.json'>]><r>&e;</r>", "`&e;` is not one of XML's own"),
    ];
    for (keys, bytes, reason) in cases {
        read(keys, bytes).is(0, &[reason]);
    }
}
