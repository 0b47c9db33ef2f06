//! The JSON Schema of agent files, made from the declarations that the reader checks files against.

use serde_json::{Map, Value, json};

use super::{Key, Keys, Shape, agent, keys};

pub fn schema() -> Value {
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "plantpost agent file",
        "definitions": {
            "variable": { "type": "string", "pattern": r"\$\{\w+(:-[^}]*)?\}" },
            "duration": { "type": "string", "pattern": r"^\s*(0|([0-9.]+\s*[A-Za-zµ]+\s*)+)$" },
            "size": { "type": "string", "pattern": r"^\s*[0-9.]+\s*[A-Za-z]+\s*$" },
        },
    });
    extend(&mut schema, table(agent::KEYS));
    schema
}

fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

fn table(keys: Keys) -> Value {
    let mut properties = Map::new();
    for key in keys::each(keys) {
        properties.insert(key.name.into(), property(key));
        if matches!(key.shape, Shape::Secret) {
            let description = format!("A file that holds `{}`.", key.name);
            properties.insert(format!("{}_file", key.name), json!({ "description": description, "type": "string" }));
        }
    }
    let mut table = json!({ "type": "object", "additionalProperties": false, "properties": properties });
    let required: Vec<&str> = keys::each(keys).filter(|key| key.required).map(|key| key.name).collect();
    if !required.is_empty() {
        table["required"] = required.into();
    }
    table
}

fn property(key: &Key) -> Value {
    let mut property = json!({ "description": key.help });
    if let Some(written) = key.default {
        let is_text = matches!(key.shape, Shape::Text | Shape::Choice(_));
        property["default"] = written.parse::<Value>().ok().filter(|_| !is_text).unwrap_or_else(|| written.into());
    }
    extend(&mut property, of(key.shape));
    property
}

fn of(shape: Shape) -> Value {
    let defined = |name: &str| json!({ "$ref": format!("#/definitions/{name}") });
    let or_variable = |form: Value| json!({ "anyOf": [form, defined("variable")] });
    match shape {
        Shape::Any => json!({}),
        Shape::Text | Shape::Path | Shape::Secret => json!({ "type": "string" }),
        Shape::Bool => or_variable(json!({ "type": "boolean" })),
        Shape::Integer(low, high) => or_variable(json!({ "type": "integer", "minimum": low, "maximum": high })),
        Shape::Number => or_variable(json!({ "type": "number" })),
        Shape::Choice(words) => or_variable(json!({ "enum": words })),
        Shape::Duration => or_variable(defined("duration")),
        Shape::Size => or_variable(defined("size")),
        Shape::List(inner @ Shape::Table(_)) => json!({ "type": "array", "items": of(*inner) }),
        Shape::List(inner) => json!({ "anyOf": [{ "type": "array", "items": of(*inner) }, of(*inner)] }),
        Shape::Table(keys) => table(keys),
        Shape::Map(inner) => json!({ "type": "object", "additionalProperties": of(*inner) }),
        Shape::Either(shapes) => json!({ "anyOf": shapes.iter().copied().map(of).collect::<Value>() }),
    }
}
