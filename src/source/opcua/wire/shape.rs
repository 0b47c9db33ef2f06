//! Measures a message before the library decodes it.
//!
//! The library reserves memory for whatever length a message claims, and follows some kinds of nesting without
//! end. So it gets only bytes in which every length is true and the nesting is shallow. To parse one more of its
//! types, list that type's fields in the table below, in the order of OPC 10000-4.

use opcua::core::comms::security_header::AsymmetricSecurityHeader;
use opcua::core::comms::tcp_types::{AcknowledgeMessage, ErrorMessage};
use opcua::types as ua;

use Part::{Bytes, Diagnostics, Fixed, Group, List, Masked, NodeId, Object, Variant};

/// In all the arrays of one message together.
const MOST_ELEMENTS: usize = 1 << 20;
const DEEPEST: usize = 32;

pub enum Part {
    /// So many bytes of numbers.
    Fixed(usize),
    /// A String or a ByteString.
    Bytes,
    /// Or an ExpandedNodeId.
    NodeId,
    /// An ExtensionObject, whose body stays bytes.
    Object,
    Variant,
    Diagnostics,
    Group(&'static [Part]),
    /// An array. Each element has these parts.
    List(&'static [Part]),
    /// A byte, and then each part whose bit is set in it.
    Masked(&'static [(u8, Part)]),
}

/// A type of the library whose encoding is known here.
pub trait Shaped: ua::BinaryDecodable {
    const SHAPE: &'static [Part];
}

macro_rules! shapes {
    ($($name:ty: $parts:expr;)*) => { $(impl Shaped for $name { const SHAPE: &'static [Part] = &$parts; })* };
}

const HEADER: Part = Group(&[Fixed(16), Diagnostics, List(&[Bytes]), Object]);
const NUMBERS: Part = List(&[Fixed(4)]);
const DIAGNOSTICS: Part = List(&[Diagnostics]);
const QUALIFIED_NAME: Part = Group(&[Fixed(2), Bytes]);
const LOCALIZED_TEXT: Part = Masked(&[(1, Bytes), (2, Bytes)]);
const DATA_VALUE: Part =
    Masked(&[(1, Variant), (2, Fixed(4)), (4, Fixed(8)), (16, Fixed(2)), (8, Fixed(8)), (32, Fixed(2))]);
const DIAGNOSTIC_INFO: Part = Masked(&[
    (1, Fixed(4)),
    (2, Fixed(4)),
    (8, Fixed(4)),
    (4, Fixed(4)),
    (16, Bytes),
    (32, Fixed(4)),
    (64, Diagnostics),
]);
const APPLICATION: Part = Group(&[Bytes, Bytes, LOCALIZED_TEXT, Fixed(4), Bytes, Bytes, List(&[Bytes])]);
const LOGINS: Part = List(&[Bytes, Fixed(4), Bytes, Bytes, Bytes]);
const ENDPOINTS: Part = List(&[Bytes, APPLICATION, Bytes, Fixed(4), Bytes, LOGINS, Bytes, Fixed(1)]);
const REFERENCES: Part = List(&[NodeId, Fixed(1), NodeId, QUALIFIED_NAME, LOCALIZED_TEXT, Fixed(4), NodeId]);
const BROWSE_RESULTS: Part = List(&[Fixed(4), Bytes, REFERENCES]);
const NOTIFICATION: Part = Group(&[Fixed(12), List(&[Object])]);

shapes! {
    AcknowledgeMessage: [Fixed(28)];
    ErrorMessage: [Fixed(12), Bytes];
    AsymmetricSecurityHeader: [Bytes, Bytes, Bytes];
    ua::StatusCode: [Fixed(4)];
    ua::Guid: [Fixed(16)];
    ua::NodeId: [NodeId];
    ua::ExpandedNodeId: [NodeId];
    ua::DiagnosticInfo: [Diagnostics];
    ua::ResponseHeader: [HEADER];
    ua::StructureDefinition: [NodeId, NodeId, Fixed(4), List(&[Bytes, LOCALIZED_TEXT, NodeId, Fixed(4), NUMBERS, Fixed(5)])];
    ua::EventFilterResult: [NUMBERS, DIAGNOSTICS, List(&[Fixed(4), NUMBERS, DIAGNOSTICS]), DIAGNOSTICS];
    ua::OpenSecureChannelResponse: [HEADER, Fixed(24), Bytes];
    ua::GetEndpointsResponse: [HEADER, ENDPOINTS];
    ua::CreateSessionResponse:
        [HEADER, NodeId, NodeId, Fixed(8), Bytes, Bytes, ENDPOINTS, List(&[Bytes, Bytes]), Bytes, Bytes, Fixed(4)];
    ua::ActivateSessionResponse: [HEADER, Bytes, NUMBERS, DIAGNOSTICS];
    ua::BrowseResponse: [HEADER, BROWSE_RESULTS, DIAGNOSTICS];
    ua::BrowseNextResponse: [HEADER, BROWSE_RESULTS, DIAGNOSTICS];
    ua::ReadResponse: [HEADER, List(&[DATA_VALUE]), DIAGNOSTICS];
    ua::WriteResponse: [HEADER, NUMBERS, DIAGNOSTICS];
    ua::CallResponse: [HEADER, List(&[Fixed(4), NUMBERS, DIAGNOSTICS, List(&[Variant])]), DIAGNOSTICS];
    ua::CreateSubscriptionResponse: [HEADER, Fixed(20)];
    ua::ModifySubscriptionResponse: [HEADER, Fixed(16)];
    ua::SetPublishingModeResponse: [HEADER, NUMBERS, DIAGNOSTICS];
    ua::TransferSubscriptionsResponse: [HEADER, List(&[Fixed(4), NUMBERS]), DIAGNOSTICS];
    ua::CreateMonitoredItemsResponse: [HEADER, List(&[Fixed(20), Object]), DIAGNOSTICS];
    ua::DeleteMonitoredItemsResponse: [HEADER, NUMBERS, DIAGNOSTICS];
    ua::PublishResponse: [HEADER, Fixed(4), NUMBERS, Fixed(1), NOTIFICATION, NUMBERS, DIAGNOSTICS];
    ua::RepublishResponse: [HEADER, NOTIFICATION];
}

/// The encoding of a built-in type (OPC 10000-6, 5.2.2).
fn builtin(number: u8) -> Option<Part> {
    Some(match number {
        0 => Fixed(0),
        1..=3 => Fixed(1),
        4 | 5 => Fixed(2),
        6 | 7 | 10 | 19 => Fixed(4),
        8 | 9 | 11 | 13 => Fixed(8),
        14 => Fixed(16),
        12 | 15 | 16 => Bytes,
        17 | 18 => NodeId,
        20 => QUALIFIED_NAME,
        21 => LOCALIZED_TEXT,
        22 => Object,
        23 => DATA_VALUE,
        24 => Variant,
        25 => Diagnostics,
        _ => return None,
    })
}

/// How many bytes the value at the start of `bytes` takes. `None` if it is cut short or over a limit.
pub fn size(shape: &[Part], bytes: &[u8]) -> Option<usize> {
    let mut walk = Walk { rest: bytes, elements_left: MOST_ELEMENTS };
    walk.parts(shape, 0)?;
    Some(bytes.len() - walk.rest.len())
}

struct Walk<'a> {
    rest: &'a [u8],
    elements_left: usize,
}

impl Walk<'_> {
    fn skip(&mut self, count: usize) -> Option<()> {
        self.rest.split_off(..count).map(drop)
    }

    fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn parts(&mut self, parts: &[Part], depth: usize) -> Option<()> {
        parts.iter().try_for_each(|part| self.part(part, depth))
    }

    fn part(&mut self, part: &Part, depth: usize) -> Option<()> {
        if depth > DEEPEST {
            return None;
        }
        match part {
            Fixed(count) => self.skip(*count),
            Bytes => self.bytes(),
            NodeId => self.node_id(),
            Object => {
                self.node_id()?;
                if self.byte()? == 0 { Some(()) } else { self.bytes() }
            }
            Variant => self.variant(depth + 1),
            Diagnostics => self.part(&DIAGNOSTIC_INFO, depth + 1),
            Group(parts) => self.parts(parts, depth),
            List(parts) => self.list(parts, depth).map(drop),
            Masked(parts) => {
                let mask = self.byte()?;
                parts.iter().filter(|(bit, _)| mask & bit != 0).try_for_each(|(_, part)| self.part(part, depth))
            }
        }
    }

    fn bytes(&mut self) -> Option<()> {
        let length = length(&mut self.rest)?;
        self.skip(length)
    }

    /// Returns the number of elements.
    fn list(&mut self, parts: &[Part], depth: usize) -> Option<usize> {
        let count = length(&mut self.rest)?;
        self.elements_left = self.elements_left.checked_sub(count)?;
        (0..count).try_for_each(|_| self.parts(parts, depth))?;
        Some(count)
    }

    fn node_id(&mut self) -> Option<()> {
        let form = self.byte()?;
        match form & 0x3f {
            0 => self.skip(1),
            1 => self.skip(3),
            2 => self.skip(6),
            4 => self.skip(18),
            3 | 5 => self.skip(2).and_then(|()| self.bytes()),
            _ => None,
        }?;
        if form & 0x80 != 0 {
            self.bytes()?;
        }
        self.skip(if form & 0x40 != 0 { 4 } else { 0 })
    }

    fn variant(&mut self, depth: usize) -> Option<()> {
        let mask = self.byte()?;
        let element = builtin(mask & 0x3f)?;
        if mask & 0x80 == 0 {
            return self.part(&element, depth);
        }
        match (self.list(&[element], depth)?, mask & 0x40 != 0) {
            (_, false) => Some(()),
            // The library would take the dimensions of an empty matrix for whatever comes next.
            (0, true) => None,
            (_, true) => self.part(&NUMBERS, depth),
        }
    }
}

/// Takes the length of an array or a string. Null counts as empty. It cannot be more than the bytes that are left.
pub fn length(bytes: &mut &[u8]) -> Option<usize> {
    let (length, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(usize::try_from(i32::from_le_bytes(*length)).unwrap_or(0)).filter(|length| *length <= rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::opcua::wire::{encode, parse};

    /// The whole of it is measured and parsed, and no shorter part is.
    #[track_caller]
    fn assert_fits<T: Shaped + ua::BinaryEncodable>(value: T) {
        let bytes = encode(&value);
        assert_eq!(size(T::SHAPE, &[&bytes[..], &[0; 9]].concat()), Some(bytes.len()));
        assert_eq!(encode(&parse::<T>(&bytes).unwrap()), bytes);
        assert!((0..bytes.len()).all(|end| size(T::SHAPE, &bytes[..end]).is_none()));
    }

    fn one<T: Default>() -> Option<Vec<T>> {
        Some(vec![T::default()])
    }

    fn diagnostics() -> ua::DiagnosticInfo {
        ua::DiagnosticInfo {
            symbolic_id: Some(1),
            namespace_uri: Some(2),
            locale: Some(3),
            localized_text: Some(4),
            additional_info: Some("why".into()),
            inner_status_code: Some(ua::StatusCode::BadTimeout),
            inner_diagnostic_info: Some(Box::default()),
        }
    }

    #[test]
    fn every_kind_of_value_is_measured_as_the_library_encodes_it() {
        let far =
            ua::ExpandedNodeId { node_id: ua::NodeId::new(0, "a"), namespace_uri: "urn:a".into(), server_index: 1 };
        let matrix = ua::Array::new_multi(ua::VariantScalarTypeId::Int16, vec![1i16.into(), 2i16.into()], vec![1, 2]);
        let values: [ua::Variant; _] = [
            ua::Variant::Empty,
            true.into(),
            1u16.into(),
            1f32.into(),
            1i64.into(),
            "text".into(),
            ua::Guid::null().into(),
            ua::NodeId::new(1, 300u32).into(),
            ua::NodeId::new(1, 70_000u32).into(),
            ua::NodeId::new(1, ua::Guid::null()).into(),
            far.into(),
            ua::QualifiedName::new(1, "name").into(),
            ua::LocalizedText::new("de", "Ofen").into(),
            ua::ExtensionObject::new(ua::Range { low: 0.0, high: 1.0 }).into(),
            ua::DataValue::new_now(1).into(),
            diagnostics().into(),
            matrix.unwrap().into(),
        ];
        assert_fits(ua::ReadResponse {
            response_header: ua::ResponseHeader { service_diagnostics: diagnostics(), ..Default::default() },
            results: Some(values.map(ua::DataValue::new_now).into()),
            diagnostic_infos: one(),
        });
    }

    /// The tests against servers cover the parts that those send.
    #[test]
    fn parts_that_servers_seldom_send_are_measured_as_the_library_encodes_them() {
        assert_fits(ua::CreateSessionResponse { server_software_certificates: one(), ..Default::default() });
        assert_fits(ua::ActivateSessionResponse { results: one(), diagnostic_infos: one(), ..Default::default() });
        let field = ua::StructureField { array_dimensions: one(), ..Default::default() };
        assert_fits(ua::StructureDefinition { fields: Some(vec![field]), ..Default::default() });
        let result =
            ua::CallMethodResult { input_argument_results: one(), output_arguments: one(), ..Default::default() };
        assert_fits(ua::CallResponse { results: Some(vec![result]), ..Default::default() });
        let where_clause_result = ua::ContentFilterResult { element_results: one(), element_diagnostic_infos: one() };
        assert_fits(ua::EventFilterResult { select_clause_results: one(), where_clause_result, ..Default::default() });
    }

    #[test]
    fn the_arrays_of_a_message_share_one_limit() {
        let list = |count: usize| [&(count as u32).to_le_bytes()[..], &vec![0; count]].concat();
        let size = |second| size(&[DIAGNOSTICS, DIAGNOSTICS], &[list(MOST_ELEMENTS - 5), list(second)].concat());
        assert_eq!([size(5), size(6)], [Some(MOST_ELEMENTS + 8), None]);
    }
}
