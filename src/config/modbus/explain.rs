//! A Modbus source in `check --explain`.

use humantime::format_duration;

use crate::catalog::{Demand, SourceInfo, TagIndex};
use crate::config::Explanation;
use crate::source::modbus::{Settings, Span, Tag, plan};

/// Each tag's wire address, and the requests that each unit will get.
pub fn explain(settings: &Settings, info: &SourceInfo, demand: &Demand) -> Vec<Explanation> {
    let units: Vec<String> = settings.units.iter().map(ToString::to_string).collect();
    let tags = Explanation {
        title: format!("Tags of {}, on {}, {}", info.name, settings.line, units.join(", ")),
        columns: &["TAG", "WIRE ADDRESS", "IN MANUALS", "TYPE", "ORDER"],
        rows: settings.tags.iter().map(address).collect(),
    };
    let requests = Explanation {
        title: format!("Requests of {}{}", info.name, if units.len() > 1 { ", to each unit" } else { "" }),
        columns: &["WHEN", "REQUEST", "ADDRESSES", "TAGS"],
        rows: requests(settings, demand),
    };
    vec![tags, requests]
}

fn address(tag: &Tag) -> Vec<String> {
    let bit = tag.common.conversion.bit.map(|bit| format!(".{bit}")).unwrap_or_default();
    let order = if tag.table.holds_bits() { "" } else { tag.order.name() };
    let (wire, manual) = (format!("{}{bit}", tag.span()), tag.span().first().as_in_manuals() + &bit);
    vec![tag.common.name.to_string(), wire, manual, tag.format.name().into(), order.into()]
}

fn requests(settings: &Settings, demand: &Demand) -> Vec<Vec<String>> {
    let row = |when: &str, verb: &str, span: Span, tags: usize| {
        vec![when.into(), verb.into(), span.to_string(), tags.to_string()]
    };
    let reads = |when: &str, tags: &[TagIndex]| -> Vec<Vec<String>> {
        let reads = plan(tags.iter().map(|tag| settings.tag(*tag).needed_span(&settings.tags)), settings.limits);
        reads.iter().map(|read| row(when, "read", read.span, read.members.len())).collect()
    };
    let mut tags: Vec<TagIndex> = demand.tags.iter().map(|tag| tag % settings.tags.len()).collect();
    tags.sort_unstable();
    tags.dedup();
    let mut rows = Vec::new();
    for (every, tags) in settings.by_poll(&tags) {
        rows.extend(reads(&format!("every {}", format_duration(every)), &tags));
    }
    for handshake in demand.handshakes.iter().filter(|handshake| handshake.request < settings.tags.len()) {
        let every = format!("every {} (handshake)", format_duration(settings.poll(handshake.request)));
        rows.extend(reads(&every, &[handshake.request, handshake.acknowledge]));
        rows.extend(reads("for each record", &handshake.outputs));
        rows.push(row("after its commit", "write", settings.tag(handshake.acknowledge).span(), 1));
    }
    rows.extend(settings.shared.heartbeat.map(|heartbeat| {
        let every = format!("every {} (heartbeat)", format_duration(heartbeat.every));
        row(&every, "write", settings.tag(heartbeat.tag).span(), 1)
    }));
    rows
}
