//! Ties joins to the notifications that feed them.

use super::Problems;
use crate::expr::Refusal;
use crate::expr::fields::Root;
use crate::notification::rules::{Rule, Rules};
use crate::notification::settings::{Join, JoinKind, Settings, Trigger};

/// What a join's expressions may name. `all` is in queue order, and `rules` holds its parts that compiled.
pub(super) fn roots(join: &Join, all: &[&Settings], rules: &Rules, problems: &mut Problems) -> Vec<Root> {
    let mut roots = Vec::<Root>::new();
    for part in &join.parts {
        let name = &part.text;
        let found = all.binary_search_by(|other| super::queue_order(&other.name.text, name)).ok().map(|at| all[at]);
        let refusal = match found {
            None => Some(
                Refusal::new(format!("there is no notification `{name}`"))
                    .suggest(name, all.iter().map(|other| &other.name.text)),
            ),
            Some(_) if roots.iter().any(|root| root.name == *name) => {
                Some(Refusal::new(format!("`{name}` is listed twice")))
            }
            Some(Settings { trigger: Trigger::Join(_), .. }) => {
                Some(Refusal::new(format!("`{name}` is a join itself")).help("list its parts here instead"))
            }
            Some(Settings { disabled: true, .. }) if join.kind == JoinKind::All => Some(
                Refusal::new(format!("`{name}` is disabled, so the other parts would wait in vain"))
                    .help("enable it, or disable the join too"),
            ),
            Some(Settings { activation: None, .. }) if join.kind != JoinKind::Any => Some(
                Refusal::new(format!("`{name}` has no `activation` to be joined by"))
                    .help("give it an expression that names the part, such as its serial number"),
            ),
            Some(_) => None,
        };
        refusal.into_iter().for_each(|refusal| problems.add(part, refusal));
        roots.push(Root { name: name.clone(), fields: rules.rule(name).and_then(output_names) });
    }
    for kept in join.keep.iter().filter(|kept| join.parts.iter().all(|part| part.text != kept.text)) {
        let refusal = Refusal::new(format!("`{}` is no part of this join", kept.text));
        problems.add(kept, refusal.suggest(&kept.text, join.parts.iter().map(|part| &part.text)));
    }
    roots.push(Root::new("activation"));
    roots
}

fn output_names(rule: &Rule) -> Option<Vec<String>> {
    rule.outputs.iter().map(|output| (!output.spread).then(|| output.key.clone())).collect()
}

impl Rules {
    pub(super) fn index_joins_and_documents(&mut self) {
        let feeds = self.joins().flat_map(|(name, join)| join.parts.iter().map(|it| (it.text.clone(), name.clone())));
        for (part, join) in feeds.collect::<Vec<_>>() {
            if let Some(at) = self.position(&part) {
                self.rules[at].feeds.push(join);
            }
        }
        for (at, rule) in self.rules.iter().enumerate() {
            let Trigger::Documents(documents) = &rule.trigger else { continue };
            for (source, kinds) in &documents.sources {
                self.subscribers.entry(*source).or_default().push((at, kinds.clone()));
            }
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.rules.binary_search_by(|rule| super::queue_order(&rule.name, name)).ok()
    }

    pub(in crate::notification) fn rule(&self, name: &str) -> Option<&Rule> {
        self.position(name).map(|at| &self.rules[at])
    }
}
