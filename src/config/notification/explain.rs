//! What `check --explain` says of notifications.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Explanation;
use crate::notification::{Planned, Rules};

/// The queue order, and each stream's topics.
pub fn explain(rules: &Rules) -> Vec<Explanation> {
    let order = Explanation {
        title: "Queue order within one event".to_owned(),
        columns: &["NOTIFICATION", "TRIGGER", "APPLIED", "SEND", "DESTINATION", "QOS", "EOIO", "TOPIC"],
        rows: rules.plan().map(row).collect(),
    };
    vec![order, streams(rules)]
}

fn row(Planned { notification, trigger, instances, assignment, .. }: Planned<'_>) -> Vec<String> {
    vec![
        notification.to_owned(),
        trigger.name().to_owned(),
        if instances == 1 { "once".to_owned() } else { format!("{instances} times") },
        assignment.name.to_string(),
        assignment.destination.to_string(),
        (assignment.qos as u8).to_string(),
        if assignment.eoio.is_some() { "yes" } else { "no" }.to_owned(),
        assignment.topic.text.clone(),
    ]
}

fn streams(rules: &Rules) -> Explanation {
    let mut streams = BTreeMap::<_, BTreeSet<String>>::new();
    for planned in rules.plan() {
        if let Some(group) = &planned.assignment.eoio {
            streams.entry((group, &planned.assignment.destination)).or_default().insert(planned.filter());
        }
    }
    let rows = streams.into_iter().flat_map(|((group, destination), filters)| {
        let group = if group.is_empty() { "(agent)" } else { group };
        filters.into_iter().map(move |filter| vec![group.to_owned(), destination.to_string(), filter])
    });
    Explanation {
        title: "EOIO streams: a consumer sees every `seq` of one only if it subscribes to all of its topics".to_owned(),
        columns: &["GROUP", "DESTINATION", "TOPIC FILTER"],
        rows: rows.collect(),
    }
}
