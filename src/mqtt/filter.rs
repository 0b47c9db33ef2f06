//! How topic filters relate to each other.

/// The broker gives each message of such a filter to one subscriber of a group.
pub fn is_shared(filter: &str) -> bool {
    filter.starts_with("$share/") || filter.starts_with("$queue/")
}

/// A wildcard in the first level does not match a topic that begins with `$`.
fn are_apart(one: &str, other: &str) -> bool {
    one.starts_with('$') != other.starts_with('$')
}

/// Whether `wide` matches every topic that `narrow` does.
fn covers(wide: &str, narrow: &str) -> bool {
    let mut levels = narrow.split('/');
    for wanted in wide.split('/') {
        if wanted == "#" {
            return !are_apart(wide, narrow);
        }
        if !levels.next().is_some_and(|level| wanted == level || (wanted == "+" && level != "#")) {
            return false;
        }
    }
    levels.next().is_none() && !are_apart(wide, narrow)
}

/// Whether a broker may take `filter` to match `topic`. RabbitMQ reads a dot as a slash.
pub fn may_match(topic: &str, filter: &str) -> bool {
    is_shared(filter)
        || super::topic_matches(topic, filter)
        || super::topic_matches(&topic.replace('.', "/"), &filter.replace('.', "/"))
}

/// The same topics, without a filter that another one covers. A broker may send a copy for each filter that matches.
pub fn fewest_filters(filters: &[String]) -> Vec<String> {
    let mut kept: Vec<String> = Vec::new();
    for filter in filters {
        if !kept.iter().any(|wide| covers(wide, filter)) {
            kept.retain(|narrow| !covers(filter, narrow));
            kept.push(filter.clone());
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::mqtt::topic_matches;

    const FILTER: &str = r"([ab+]/){0,2}[ab+#]";

    /// Every topic of up to four levels, of which one name is in no filter.
    fn topics() -> Vec<String> {
        let mut topics: Vec<String> = ["a", "b", "c"].map(String::from).into();
        for at in 0..39 {
            topics.extend(["a", "b", "c"].map(|level| format!("{}/{level}", topics[at])));
        }
        topics
    }

    #[test]
    fn a_wildcard_does_not_cover_the_brokers_own_topics() {
        let filters = ["#", "$SYS/#", "$share/g/a/+", "$share/g/a/#", "$share/h/a/#"].map(String::from);
        assert_eq!(fewest_filters(&filters), ["#", "$SYS/#", "$share/g/a/#", "$share/h/a/#"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn the_fewest_filters_match_the_same_topics(filters in vec(FILTER, 1..5)) {
            let fewest = fewest_filters(&filters);
            for topic in topics() {
                let matches = |filters: &[String]| filters.iter().any(|filter| topic_matches(&topic, filter));
                prop_assert_eq!(matches(&fewest), matches(&filters));
            }
        }
    }
}
