//! The keys of a Modbus tag.

use crate::config::tag::{self, Declared};
use crate::config::{Key, Keys, Problems, Section, Shape};
use crate::source::modbus::{Address, Format, Limits, Order, Tag};
use crate::source::tag::Settings;
use crate::value::{Kind, Value};

const TYPES: &[&str] = &["bool", "u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64", "bcd16", "bcd32", "string"];

pub const KEYS: Keys = &[
    &[
        Key::new("address", Shape::Text, "Such as holding:0, which counts from 0, or 40001, which counts from 1.")
            .required(),
        Key::new("type", Shape::Choice(TYPES), "By default u16 for a register, and bool for a bit."),
        Key::new("length", Shape::Integer(1, 250), "The characters of a string, two to a register."),
        Key::new("order", super::ORDER, "The byte order, if not the source's."),
    ],
    tag::KEYS,
];

#[derive(Clone, Copy)]
pub struct Own {
    address: Address,
    pub format: Format,
    order: Order,
}

pub fn read(tag: Section<'_>, common: &mut Settings, order: Order) -> Option<Own> {
    tag.forbid(&["index"], "picks from an array, which Modbus does not have; give the element's own address");
    if common.each_write {
        tag.forbid(
            &["each_write"],
            "is for OPC UA tags; Modbus does not show a write, so use a counter or a handshake",
        );
    }
    let order = tag.choice("order", &Order::NAMES).unwrap_or(order);
    let stated = tag.get("type").map(|item| item.choice(&Format::NAMES));
    let item = tag.get("address")?;
    let address: Address = item.parse(str::parse)?;
    let format = format(tag, address, stated.map_or(Some(None), |format| format.map(Some))?)?;
    if u32::from(address.offset) + u32::from(format.width()) > 1 << 16 {
        item.error(format_args!("a {} at {address} runs past the last register", format.name()));
    }
    if address.bit.is_some() {
        tag.forbid(&["bit"], "is in the address already");
        common.conversion_mut().bit = address.bit;
    }
    check_conversion(tag, common, format);
    common.conversion_mut().invalid.iter_mut().for_each(|value| fit_invalid(tag, value, format));
    Some(Own { address, format, order })
}

fn format(tag: Section<'_>, address: Address, stated: Option<Format>) -> Option<Format> {
    if !matches!(stated, Some(Format::Text(_))) {
        tag.forbid(&["length"], "is for type = \"string\"");
    }
    match stated {
        None | Some(Format::Bool) if address.table.holds_bits() => Some(Format::Bool),
        None | Some(Format::Bool) if address.bit.is_some() || tag.has("bit") => Some(Format::U16),
        Some(_) if address.table.holds_bits() || address.bit.is_some() => {
            tag.get("type")?.expected(format_args!("bool, as {address} is one bit"), "check the address")
        }
        Some(Format::Text(_)) => tag.require("length")?.integer().map(Format::Text),
        stated => Some(stated.unwrap_or(Format::U16)),
    }
}

fn check_conversion(tag: Section<'_>, common: &Settings, format: Format) {
    let name = format.name();
    if format.kind() != Kind::Number || common.conversion.bit.is_some() && !tag.has("bit") {
        tag.forbid(&["scale", "offset", "exponent", "deadband"], "is for numbers, and this tag is none");
    }
    if format.kind() == Kind::Text {
        tag.forbid(&["enum"], "is for numbers, and this tag is none");
    }
    if !format.is_binary_integer() {
        tag.forbid(&["bit"], format_args!("is for integers, and this tag is a {name}"));
    } else if common.conversion.bit.is_some_and(|bit| u16::from(bit) >= 16 * format.width()) {
        tag.forbid(&["bit"], format_args!("must be from 0 to {} in a {name}", 16 * format.width() - 1));
    }
}

/// Manuals give such values as bit patterns, so 0x8000 stands for -32768 in an `i16`. One that could never match is an error.
fn fit_invalid(tag: Section<'_>, value: &mut Value, format: Format) {
    let (count, half) = (format.width().into(), 1i128 << (16 * format.width().min(4) - 1));
    *value = match (&*value, format) {
        (Value::Int(bits), _) if format.is_binary_integer() && (-half..2 * half).contains(bits) => {
            format.decode(Order::Abcd, &Order::Abcd.split(*bits as u64, count)).value
        }
        (Value::Int(number), Format::Text(_)) => Value::Text(number.to_string().into()),
        (Value::Int(_) | Value::Float(_), Format::F32 | Format::F64 | Format::Bcd16 | Format::Bcd32)
        | (Value::Text(_), Format::Text(_))
        | (Value::Bool(_), Format::Bool) => return,
        _ => return tag.forbid(&["invalid"], format_args!("has a raw value that no {} can hold", format.name())),
    };
}

/// The tags, if all are whole. Each must fit in one read, together with its exponent.
pub fn finish(list: Vec<Declared<Own>>, limits: Limits, problems: &Problems) -> Option<Vec<Tag>> {
    let whole = |Declared { common, own, place }| {
        let Own { address: Address { table, offset, .. }, format, order } = own?;
        Some((Tag { common, table, offset, format, order }, place))
    };
    let (tags, places): (Vec<Tag>, Vec<_>) = list.into_iter().map(whole).collect::<Option<_>>()?;
    for (tag, place) in tags.iter().zip(&places) {
        let (name, count) = (&tag.common.name, tag.needed_span(&tags).count());
        let exponent = tag.common.conversion.exponent.map(|exponent| &tags[exponent]);
        if exponent
            .is_some_and(|it| it.table != tag.table || it.common.conversion.kind(it.format.kind()) != Kind::Number)
        {
            problems.error(place, format_args!("the exponent of `{name}` must be a number in the same table"));
        } else if count > limits.max_registers.into() {
            let with = if exponent.is_some() { " with its exponent" } else { "" };
            problems
                .error(place, format_args!("`{name}`{with} takes {count} registers, which must come in one read"))
                .help(format_args!("`max_registers` is {}, and Modbus allows 125", limits.max_registers));
        }
    }
    Some(tags)
}
