//! Browse and BrowseNext.

use std::slice::from_ref;

use opcua::types::{
    BrowseDescription, BrowseDirection, BrowseNextRequest, BrowseNextResponse, BrowseRequest, BrowseResponse,
    BrowseResult, NodeId, ReferenceDescription, ReferenceTypeId, StatusCode,
};

use super::Session;
use crate::source::opcua::Error;
use crate::source::opcua::error::unless_absent;

const EVERY_FIELD: u32 = 0x3f;
const REFERENCES_A_PAGE: u32 = 1000;
/// A server that never stops continuing is cut off here.
const MOST_PAGES: usize = 100_000;

fn along(id: &NodeId, reference: ReferenceTypeId, browse_direction: BrowseDirection) -> BrowseDescription {
    BrowseDescription {
        node_id: id.clone(),
        browse_direction,
        reference_type_id: reference.into(),
        include_subtypes: true,
        node_class_mask: 0,
        result_mask: EVERY_FIELD,
    }
}

impl Session {
    /// The node that has a reference of this type to `id`.
    pub(super) async fn source_of(&self, id: &NodeId, reference: ReferenceTypeId) -> Result<Option<NodeId>, Error> {
        let result = match self.browse_part(&[along(id, reference, BrowseDirection::Inverse)]).await {
            Err(Error::Fault(status_code)) => BrowseResult { status_code, ..Default::default() },
            results => results?.pop().unwrap_or_default(),
        };
        let first = unless_absent(result.status_code, result.references)?.into_iter().flatten().flatten().next();
        Ok(first.and_then(|reference| self.target_of(&reference)))
    }

    /// `None` for a node on another server.
    pub fn target_of(&self, reference: &ReferenceDescription) -> Option<NodeId> {
        let target = Some(&reference.node_id).filter(|target| target.server_index == 0)?;
        let namespace = match target.namespace_uri.as_ref() {
            "" => target.node_id.namespace,
            uri => self.namespaces().iter().position(|known| **known == *uri)?.try_into().ok()?,
        };
        Some(NodeId { namespace, ..target.node_id.clone() })
    }

    /// What stands directly below each node.
    pub async fn children(&self, ids: &[NodeId]) -> Result<Vec<BrowseResult>, Error> {
        let below = |id| along(id, ReferenceTypeId::HierarchicalReferences, BrowseDirection::Forward);
        let asked: Vec<_> = ids.iter().map(below).collect();
        let mut results = self.browse_limit.split(&asked, |part| self.browse_part(part)).await?;
        // A server may hold as few as one continuation point, and drop the older for a newer.
        for (result, asked) in results.iter_mut().zip(&asked) {
            if [StatusCode::BadNoContinuationPoints, StatusCode::BadContinuationPointInvalid]
                .contains(&result.status_code)
            {
                *result = self.browse_part(from_ref(asked)).await?.pop().unwrap_or_default();
            }
        }
        Ok(results)
    }

    async fn browse_part(&self, asked: &[BrowseDescription]) -> Result<Vec<BrowseResult>, Error> {
        let request = BrowseRequest {
            request_header: self.header(),
            requested_max_references_per_node: REFERENCES_A_PAGE,
            nodes_to_browse: Some(asked.into()),
            ..Default::default()
        };
        let mut results = self.call::<BrowseResponse>(request).await?.results.unwrap_or_default();
        for result in &mut results {
            self.continue_to_the_end(result).await?;
        }
        Ok(results)
    }

    async fn continue_to_the_end(&self, result: &mut BrowseResult) -> Result<(), Error> {
        for _ in 0..MOST_PAGES {
            if result.continuation_point.is_null_or_empty() {
                return Ok(());
            }
            let request = BrowseNextRequest {
                request_header: self.header(),
                release_continuation_points: false,
                continuation_points: Some(vec![result.continuation_point.clone()]),
            };
            let page =
                self.call::<BrowseNextResponse>(request).await?.results.unwrap_or_default().pop().unwrap_or_default();
            result.references.get_or_insert_default().extend(page.references.unwrap_or_default());
            (result.status_code, result.continuation_point) = (page.status_code, page.continuation_point);
        }
        Err(Error::unreadable("a list of references has no end"))
    }
}
