//! From the binary encoding (OPC 10000-6, 5.2) straight to readings.
//!
//! One value never spoils the others in its message: text that is not UTF-8 is repaired, a structure with
//! no definition stays bytes, and one that does not fit its definition makes only its own reading bad.
//!
//! Some elements take no bytes, such as nulls, absent fields and the rows of a matrix. So the values of an answer
//! share a budget of elements that grows with its size, and a value that does not fit in what is left is bad.

use std::sync::Arc;

use jiff::Timestamp;
use opcua::types::{DiagnosticInfo, ExpandedNodeId, Guid, NodeId, ResponseHeader, StatusCode, StructureType};

use super::{Field, Shaped, Structure, Type, Types, shape};
use crate::source::opcua::Error;
use crate::source::opcua::error::status_name;
use crate::value::{Quality, Reading, Value};

const DEEPEST: usize = 48;
/// An array of structures whose 32 optional fields are all absent has a little over 8.
const ELEMENTS_A_BYTE: usize = 10;
const MOST_ELEMENTS: usize = 1 << 23;
/// A sample takes as much memory as this many elements.
const ELEMENTS_A_SAMPLE: usize = 4;

/// One DataValue.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub reading: Reading,
    /// The built-in type of the value, or 0 if there was none.
    pub builtin: u8,
    /// When it was sampled, as near as the server says. Source timestamps may be of several devices' clocks.
    pub sampled: Option<Timestamp>,
    /// The server dropped values beside this one.
    pub overflow: bool,
    /// The server says that this value, and those after it, follow a new definition.
    pub structure_changed: bool,
    /// The session fills this in, once it has asked the server.
    pub definition: Definition,
}

/// What the structures in a value were decoded by. The later in this list, the less it can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Definition {
    /// It holds no structure, or only ones that the server does not define, which stay bytes.
    NotNeeded,
    /// Definitions that have stood since the session's revision had this number.
    Revision(u32),
    /// The server did not give a definition when it was asked, but may do so later.
    Missing,
}

impl Sample {
    pub const MISFIT: Quality = Quality::Bad("BadDecodingError");
    pub const UNDEFINED: Quality = Quality::Bad("BadDataTypeIdUnknown");
    const OVERSIZED: Quality = Quality::Bad("BadEncodingLimitsExceeded");

    fn of(reading: Reading) -> Self {
        Self {
            reading,
            builtin: 0,
            sampled: None,
            overflow: false,
            structure_changed: false,
            definition: Definition::NotNeeded,
        }
    }

    pub fn bad(quality: Quality) -> Self {
        Self::of(Reading::bad(quality))
    }
}

#[derive(Debug, Default)]
pub struct Decoded {
    /// Each has a key: its position in a Read, or its client handle in a notification.
    pub samples: Vec<(u32, Sample)>,
    /// The encodings of the structures that were met, each with its position in `samples`.
    pub encodings: Vec<(usize, NodeId)>,
}

/// The results of a ReadResponse.
pub fn read_results(body: &[u8], types: &Types) -> Result<Decoded, Error> {
    let mut decoder = Decoder::new(body, types);
    decoder.standard::<ResponseHeader>().and_then(|_| decoder.samples(false)).ok_or_else(malformed)
}

/// The items of a DataChangeNotification.
pub fn data_changes(body: &[u8], types: &Types) -> Result<Decoded, Error> {
    Decoder::new(body, types).samples(true).ok_or_else(malformed)
}

/// The events of an EventNotificationList, each as an array of its fields.
pub fn events(body: &[u8], types: &Types) -> Result<Decoded, Error> {
    let (mut decoder, mut decoded) = (Decoder::new(body, types), Decoded::default());
    for _ in 0..decoder.sample_count().ok_or_else(malformed)? {
        let handle = decoder.u32().ok_or_else(malformed)?;
        let fields = decoder.array(Type::VARIANT).ok_or_else(malformed)?;
        if decoder.oversized {
            return Err(Error::Outdated("the server sent an event with too many elements".into()));
        }
        let mut sample = Sample::of(Reading::good(Value::Array(fields.into())));
        if std::mem::take(&mut decoder.misfit) {
            sample.definition = Definition::Missing;
        }
        decoded.encodings.extend(decoder.encodings.drain(..).map(|encoding| (decoded.samples.len(), encoding)));
        decoded.samples.push((handle, sample));
    }
    Ok(decoded)
}

fn malformed() -> Error {
    Error::unreadable("a value is malformed")
}

struct Decoder<'a> {
    rest: &'a [u8],
    types: &'a Types,
    depth: usize,
    encodings: Vec<NodeId>,
    misfit: bool,
    elements_left: usize,
    /// The value that is being read did not fit in the budget.
    oversized: bool,
}

impl<'a> Decoder<'a> {
    fn new(rest: &'a [u8], types: &'a Types) -> Self {
        let elements_left = rest.len().saturating_mul(ELEMENTS_A_BYTE).min(MOST_ELEMENTS);
        Self { rest, types, depth: 0, encodings: Vec::new(), misfit: false, elements_left, oversized: false }
    }

    /// Takes elements from the budget, before they are made.
    fn spend(&mut self, elements: usize) -> Option<()> {
        let left = self.elements_left.checked_sub(elements).filter(|_| !self.oversized);
        self.oversized = left.is_none();
        self.elements_left = left?;
        Some(())
    }

    fn sample_count(&mut self) -> Option<usize> {
        let count = self.length()?;
        self.spend(count * ELEMENTS_A_SAMPLE).map(|()| count)
    }

    fn samples(&mut self, with_handles: bool) -> Option<Decoded> {
        let mut decoded = Decoded::default();
        for position in 0..self.sample_count()? {
            let key = if with_handles { self.u32()? } else { position as u32 };
            let mut sample = self.data_value()?;
            if std::mem::take(&mut self.misfit) {
                sample.reading = Reading::bad(Sample::MISFIT);
            }
            if std::mem::take(&mut self.oversized) {
                sample.reading = Reading::bad(Sample::OVERSIZED);
            }
            decoded.samples.push((key, sample));
            decoded.encodings.extend(self.encodings.drain(..).map(|encoding| (position, encoding)));
        }
        Some(decoded)
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*first)
    }

    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_le_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    fn i64(&mut self) -> Option<i64> {
        self.take().map(i64::from_le_bytes)
    }

    fn length(&mut self) -> Option<usize> {
        shape::length(&mut self.rest)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        self.rest.split_off(..length)
    }

    /// A PLC pads a text with NULs, and what follows the first is left over from a longer text.
    fn text(&mut self) -> Option<Value> {
        let text = self.bytes()?.split(|byte| *byte == 0).next()?;
        Some(Value::Text(String::from_utf8_lossy(text).into()))
    }

    fn standard<T: Shaped>(&mut self) -> Option<T> {
        super::take(&mut self.rest).ok()
    }

    fn printed<T: Shaped + ToString>(&mut self) -> Option<Value> {
        Some(Value::Text(self.standard::<T>()?.to_string().into()))
    }

    fn when<T>(&mut self, present: bool, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if present { read(self).map(Some) } else { Some(None) }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let value = if self.depth > DEEPEST { None } else { read(self) };
        self.depth -= 1;
        value
    }

    fn data_value(&mut self) -> Option<Sample> {
        let mask = self.byte()?;
        let (builtin, value) = self.when(mask & 0x01 != 0, Self::variant)?.unwrap_or_default();
        let status = self.when(mask & 0x02 != 0, Self::u32)?.unwrap_or(0);
        let source_time = self.when(mask & 0x04 != 0, Self::i64)?.and_then(time);
        self.when(mask & 0x10 != 0, Self::take::<2>)?;
        let server_time = self.when(mask & 0x08 != 0, Self::i64)?.and_then(time);
        self.when(mask & 0x20 != 0, Self::take::<2>)?;
        let (value, quality) = match status >> 30 {
            0 => (value, Quality::Good),
            1 => (value, Quality::Uncertain(status_name(status.into()))),
            _ => (Value::Null, Quality::Bad(status_name(status.into()))),
        };
        let reading = Reading { value, quality, time: source_time.or(server_time) };
        let status = StatusCode::from(status);
        Some(Sample {
            builtin,
            sampled: server_time.or(source_time),
            overflow: status.overflow(),
            structure_changed: status.structure_changed(),
            ..Sample::of(reading)
        })
    }

    fn variant(&mut self) -> Option<(u8, Value)> {
        let mask = self.byte()?;
        let builtin = mask & 0x3f;
        if mask & 0x80 == 0 {
            return Some((builtin, self.builtin(builtin)?));
        }
        let items = self.array(builtin)?;
        let dimensions = self.when(mask & 0x40 != 0, |decoder| decoder.list(Self::u32))?;
        Some((builtin, self.shaped(items, &dimensions.unwrap_or_default()).unwrap_or_default()))
    }

    /// An array that is over the budget is passed over, so that the values after it can be read.
    fn array(&mut self, builtin: u8) -> Option<Vec<Value>> {
        let count = self.length()?;
        if self.spend(count).is_some() {
            return (0..count).map(|_| self.builtin(builtin)).collect();
        }
        // Nulls take no bytes, so there is nothing to pass over.
        if builtin != 0 {
            (0..count).try_for_each(|_| self.builtin(builtin).map(drop))?;
        }
        Some(Vec::new())
    }

    /// A matrix becomes arrays of arrays. The last dimension varies fastest.
    fn shaped(&mut self, mut items: Vec<Value>, dimensions: &[u32]) -> Option<Value> {
        if !items.is_empty() && dimensions.len() <= DEEPEST && element_count(dimensions) == Some(items.len()) {
            for size in dimensions[1..].iter().rev().map(|size| *size as usize) {
                self.spend(items.len() / size)?;
                items = items.chunks(size).map(|row| Value::Array(Arc::from(row))).collect();
            }
        }
        Some(Value::Array(items.into()))
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.length()?).map(|_| item(self)).collect()
    }

    fn builtin(&mut self, builtin: u8) -> Option<Value> {
        Some(match builtin {
            0 => Value::Null,
            1 => Value::Bool(self.byte()? != 0),
            2 => Value::Int(i8::from_le_bytes(self.take()?).into()),
            3 => Value::Int(self.byte()?.into()),
            4 => Value::Int(i16::from_le_bytes(self.take()?).into()),
            5 => Value::Int(u16::from_le_bytes(self.take()?).into()),
            6 => Value::Int(i32::from_le_bytes(self.take()?).into()),
            7 => Value::Int(self.u32()?.into()),
            8 => Value::Int(self.i64()?.into()),
            9 => Value::Int(u64::from_le_bytes(self.take()?).into()),
            10 => Value::F32(f32::from_le_bytes(self.take()?)),
            11 => Value::Float(f64::from_le_bytes(self.take()?)),
            12 | 16 => self.text()?,
            13 => time(self.i64()?).map_or(Value::Null, Value::Time),
            14 => self.printed::<Guid>()?,
            // 26 to 31 are reserved, and to be read as byte strings (5.2.2.16).
            15 | 26..=31 => Value::Bytes(self.bytes()?.into()),
            17 => self.printed::<NodeId>()?,
            18 => self.printed::<ExpandedNodeId>()?,
            19 => Value::Text(status_name(self.u32()?.into()).into()),
            20 => self.take::<2>().and_then(|_namespace| self.text())?,
            21 => self.localized_text()?,
            22 => self.extension_object()?,
            23 => self.nested(Self::data_value)?.reading.value,
            24 => self.nested(Self::variant)?.1,
            25 => self.standard::<DiagnosticInfo>().map(|_| Value::Null)?,
            _ => return None,
        })
    }

    fn localized_text(&mut self) -> Option<Value> {
        let mask = self.byte()?;
        self.when(mask & 1 != 0, Self::bytes)?;
        Some(self.when(mask & 2 != 0, Self::text)?.unwrap_or_else(|| Value::Text("".into())))
    }

    fn extension_object(&mut self) -> Option<Value> {
        let encoding: NodeId = self.standard()?;
        let body = match self.byte()? {
            0 => return Some(Value::Null),
            1 => self.bytes()?,
            _ => return self.text(),
        };
        let known = self.types.by_encoding.get(&encoding);
        if self.encodings.last() != Some(&encoding) {
            self.encodings.push(encoding);
        }
        let Some(structure) = known else { return Some(Value::Bytes(body.into())) };
        let after = std::mem::replace(&mut self.rest, body);
        let value = self.nested(|decoder| decoder.structure(structure));
        self.misfit |= value.is_none() || !self.rest.is_empty();
        self.rest = after;
        Some(value.unwrap_or_default())
    }

    /// An optional field that is absent is null. A union has the one field that is set.
    fn structure(&mut self, structure: &Structure) -> Option<Value> {
        use StructureType as Kind;
        let subtyped = matches!(structure.kind, Kind::StructureWithSubtypedValues | Kind::UnionWithSubtypedValues);
        let fields = match structure.kind {
            Kind::Union | Kind::UnionWithSubtypedValues => match self.u32()? as usize {
                0 => return Some(Value::Null),
                switch => structure.fields.get(switch - 1..switch)?,
            },
            _ => &structure.fields,
        };
        let mut mask = self.when(structure.kind == Kind::StructureWithOptionalFields, Self::u32)?;
        self.spend(fields.len())?;
        let mut values = Vec::with_capacity(fields.len());
        for field in fields {
            let flags = mask.as_mut().filter(|_| field.optional);
            let present = flags.is_none_or(|flags| std::mem::replace(flags, *flags >> 1) & 1 == 1);
            let value = self.when(present, |decoder| decoder.field(field, subtyped && field.optional))?;
            values.push((field.name.clone(), value.unwrap_or_default()));
        }
        Some(Value::Struct(values.into()))
    }

    fn field(&mut self, field: &Field, subtyped: bool) -> Option<Value> {
        let data_type = self.types.by_id.get(&field.data_type)?;
        let one = |decoder: &mut Self| match data_type {
            Type::Structure(structure) if !subtyped => decoder.nested(|decoder| decoder.structure(structure)),
            Type::Structure(_) | Type::Builtin(Type::EXTENSION_OBJECT) => decoder.extension_object(),
            Type::Builtin(builtin) => decoder.builtin(if subtyped { Type::VARIANT } else { *builtin }),
        };
        let (count, dimensions) = match field.rank {
            ..=0 => return one(self),
            1 => (self.length()?, Vec::new()),
            _ => {
                let dimensions = self.list(Self::u32)?;
                (element_count(&dimensions).filter(|count| *count <= self.rest.len())?, dimensions)
            }
        };
        self.spend(count)?;
        let items = (0..count).map(|_| one(self)).collect::<Option<_>>()?;
        self.shaped(items, &dimensions)
    }
}

/// A matrix has no elements if any of its dimensions is zero or negative (5.2.5).
fn element_count(dimensions: &[u32]) -> Option<usize> {
    if dimensions.iter().any(|size| size.cast_signed() <= 0) {
        return Some(0);
    }
    dimensions.iter().try_fold(usize::from(!dimensions.is_empty()), |count, size| count.checked_mul(*size as usize))
}

/// Hundreds of nanoseconds since 1601. The two ends of the range mean "no time".
pub fn time(ticks: i64) -> Option<Timestamp> {
    const UNIX_EPOCH: i64 = 116_444_736_000_000_000;
    let ticks = Some(ticks).filter(|ticks| *ticks > 0)? - UNIX_EPOCH;
    Timestamp::new(ticks / 10_000_000, (ticks % 10_000_000) as i32 * 100).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A notification of these DataValues.
    fn notification(values: &[&[u8]]) -> Vec<u8> {
        let items = values.iter().flat_map(|value| [&[0; 4], *value].concat());
        (values.len() as u32).to_le_bytes().into_iter().chain(items).collect()
    }

    fn readings(values: &[&[u8]], types: &Types) -> Vec<Reading> {
        let decoded = data_changes(&notification(values), types).unwrap();
        decoded.samples.into_iter().map(|(_, sample)| sample.reading).collect()
    }

    /// The encoding `i=99` is a byte and then, optionally, another of the same structure.
    fn chain() -> Types {
        let field = |name: &str, id: u32, optional| Field {
            name: name.into(),
            data_type: NodeId::new(0, id),
            rank: -1,
            optional,
        };
        let (encoding, kind) = (NodeId::new(0, 99u32), StructureType::StructureWithOptionalFields);
        let fields = vec![field("n", 3, false), field("next", 98, true)];
        let structure = Arc::new(Structure { encoding: encoding.clone(), kind, fields });
        let by_id =
            [(NodeId::new(0, 3u32), Type::Builtin(3)), (NodeId::new(0, 98u32), Type::Structure(structure.clone()))];
        Types { by_id: by_id.into(), by_encoding: [(encoding, structure)].into() }
    }

    fn chain_value(body: &[u8]) -> Vec<u8> {
        [&[1, 22, 0, 99, 1], &(body.len() as u32).to_le_bytes()[..], body].concat()
    }

    const SEVEN: &[u8] = &[1, 3, 7];

    #[test]
    fn text_that_is_not_utf8_spoils_nothing() {
        let found = readings(&[&[1, 12, 2, 0, 0, 0, b'a', 0xe4], SEVEN], &Types::default());
        assert_eq!(found, [Reading::good(Value::Text("a\u{fffd}".into())), Reading::good(Value::Int(7))]);
    }

    #[test]
    fn a_structure_that_does_not_fit_its_definition_is_bad_alone() {
        let (fits, long, short) =
            (chain_value(&[0, 0, 0, 0, 5]), chain_value(&[0, 0, 0, 0, 5, 6]), chain_value(&[1, 0, 0, 0, 5]));
        let found = readings(&[&long, &short, &fits, SEVEN], &chain());
        assert_eq!(found[..2], [Reading::bad(Sample::MISFIT), Reading::bad(Sample::MISFIT)]);
        assert_eq!(serde_json::to_string(&found[2].value).unwrap(), r#"{"n":5,"next":null}"#);
        assert_eq!(found[3], Reading::good(Value::Int(7)));
    }

    #[test]
    fn endless_nesting_is_refused() {
        let deep = chain_value(&[1, 0, 0, 0, 5].repeat(100_000));
        assert_eq!(readings(&[&deep], &chain()), [Reading::bad(Sample::MISFIT)]);
        assert!(data_changes(&notification(&[&[&[1][..], &[24; 100_000]].concat()]), &chain()).is_err());
    }

    /// The encoding `i=99` is the first of these structures. A field is a rank and a type: a built-in one, or 100 for
    /// the first structure, 101 for the second and so on.
    fn structures(all: &[Vec<(i32, u32)>]) -> Types {
        let mut types = chain();
        for (fields, id) in all.iter().zip(100u32..) {
            let field = |&(rank, id)| Field { name: "f".into(), data_type: NodeId::new(0, id), rank, optional: false };
            let (encoding, fields) = (NodeId::new(0, id - 1), fields.iter().map(field).collect());
            let structure = Arc::new(Structure { encoding: encoding.clone(), kind: StructureType::Structure, fields });
            types.by_id.insert(NodeId::new(0, id), Type::Structure(structure.clone()));
            types.by_encoding.insert(encoding, structure);
        }
        types
    }

    #[test]
    fn structures_that_take_no_bytes_are_held_to_the_budget() {
        let oversized = [Reading::bad(Sample::OVERSIZED), Reading::good(Value::Int(7))];
        let tree = structures(&[vec![(-1, 101); 50], vec![(-1, 102); 50], vec![(-1, 103); 50], vec![]]);
        assert!(readings(&[&chain_value(&[]), SEVEN], &tree) == oversized);

        let arrays = structures(&[vec![(1, 101)], vec![(1, 102)], vec![]]);
        let lengths = (0..500u32).rev().map(|left| 4 * left);
        let body: Vec<u8> = [500].into_iter().chain(lengths).flat_map(u32::to_le_bytes).collect();
        assert!(readings(&[&chain_value(&body), SEVEN], &arrays) == oversized);
    }

    #[test]
    fn a_matrix_field_is_empty_if_one_dimension_is_and_bad_if_its_elements_are_missing() {
        let read = |dimensions: [i32; 4]| {
            let body: Vec<u8> = [4].into_iter().chain(dimensions).flat_map(i32::to_le_bytes).collect();
            readings(&[&chain_value(&body)], &structures(&[vec![(4, 3)]])).remove(0)
        };
        for empty in [[i32::MAX, i32::MAX, i32::MAX, 0], [-1, 2, 2, 2]] {
            assert_eq!(read(empty).value.to_json(), r#"{"f":[]}"#);
        }
        for missing in [[i32::MAX; 4], [i32::MAX, 1, 1, 1]] {
            assert_eq!(read(missing), Reading::bad(Sample::MISFIT));
        }
    }

    #[test]
    fn an_event_over_the_budget_is_not_passed_on_with_fields_missing() {
        let nulls = (0..200u32).rev().flat_map(|left| [&[0x80][..], &(5 * left).to_le_bytes()].concat());
        let list: Vec<u8> = [1, 0, 200].into_iter().flat_map(u32::to_le_bytes).chain(nulls).collect();
        assert!(matches!(events(&list, &Types::default()), Err(Error::Outdated(_))));
    }

    #[test]
    fn a_text_ends_at_its_first_nul() {
        let found = readings(&[b"\x01\x0c\x06\0\0\0A \0ld\0", b"\x01\x15\x02\x02\0\0\0B\0"], &Types::default());
        assert_eq!(found, ["A ", "B"].map(|text| Reading::good(Value::Text(text.into()))));
    }

    #[test]
    fn a_vendors_own_status_keeps_its_severity() {
        let found = readings(&[&[3, 3, 7, 0, 0, 0xff, 0x8f], &[3, 3, 7, 0, 0, 0xff, 0x4f]], &Types::default());
        assert_eq!((found[0].quality, &found[0].value), (Quality::Bad("Bad"), &Value::Null));
        assert_eq!((found[1].quality, &found[1].value), (Quality::Uncertain("Uncertain"), &Value::Int(7)));
    }

    #[test]
    fn no_bytes_cause_a_panic() {
        let (mut random, types) = (fastrand::Rng::with_seed(4840), chain());
        let mut decoded = 0;
        for _ in 0..50_000 {
            let mut byte = || if random.bool() { random.u8(..) } else { random.u8(..3) };
            let value: Vec<u8> = std::iter::repeat_with(&mut byte).take(40).collect();
            decoded += usize::from(data_changes(&notification(&[&value]), &types).is_ok());
        }
        assert!(decoded > 10_000);
    }
}
