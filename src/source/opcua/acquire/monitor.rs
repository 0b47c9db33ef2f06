//! Adds monitored items to a subscription, and notices when they stand for other nodes than they should.

use std::collections::BTreeMap;
use std::sync::Arc;

use opcua::types::{
    CreateMonitoredItemsRequest, CreateMonitoredItemsResponse, DeleteMonitoredItemsRequest,
    DeleteMonitoredItemsResponse, MonitoredItemCreateRequest, MonitoredItemCreateResult, NodeId, StatusCode,
    TimestampsToReturn,
};

use super::terms::lost;
use crate::source::opcua::error::unless_fault;
use crate::source::opcua::session::Session;
use crate::source::opcua::{Error, Node};

pub struct Monitor {
    pub subscription: u32,
    /// The index that each URI had when its items were made.
    namespaces: BTreeMap<Arc<str>, u16>,
    /// A request went unanswered, so it is not known which items the server has.
    in_doubt: bool,
}

impl Monitor {
    pub fn new(subscription: u32) -> Self {
        Self { subscription, namespaces: BTreeMap::new(), in_doubt: false }
    }

    /// Notes the index that its namespace has now.
    pub fn resolve(&mut self, node: &Node, namespaces: &[Arc<str>]) -> Option<NodeId> {
        let id = node.resolve(namespaces)?;
        if let Some(uri) = node.namespace_uri() {
            self.namespaces.entry(uri.clone()).or_insert(id.namespace);
        }
        Some(id)
    }

    pub fn depends_on_namespaces(&self) -> bool {
        !self.namespaces.is_empty()
    }

    /// Fails if the items can no longer be believed.
    pub fn check(&self, session: &Session) -> Result<(), Error> {
        if self.in_doubt {
            return Err(lost("the link broke while nodes were added to it"));
        }
        let now = session.namespaces();
        match self.namespaces.iter().find(|(uri, index)| now.get(usize::from(**index)) != Some(uri)) {
            Some((uri, _)) => Err(Error::Outdated(format!("the namespace {uri} has moved"))),
            None => Ok(()),
        }
    }

    /// One result for each request.
    pub async fn create(
        &mut self,
        session: &Session,
        requests: &[MonitoredItemCreateRequest],
    ) -> Result<Vec<MonitoredItemCreateResult>, Error> {
        self.in_doubt = true;
        let results = session.monitor_limit.split(requests, |part| self.create_part(session, part)).await?;
        self.in_doubt = false;
        Ok(results)
    }

    /// A refusal of the whole request counts as the item's result.
    pub async fn create_one(
        &mut self,
        session: &Session,
        request: MonitoredItemCreateRequest,
    ) -> Result<MonitoredItemCreateResult, Error> {
        match self.create(session, &[request]).await {
            Err(Error::Fault(status_code)) => {
                self.in_doubt = false;
                Ok(MonitoredItemCreateResult { status_code, ..Default::default() })
            }
            results => Ok(results?.remove(0)),
        }
    }

    async fn create_part(
        &self,
        session: &Session,
        part: &[MonitoredItemCreateRequest],
    ) -> Result<Vec<MonitoredItemCreateResult>, Error> {
        let request = CreateMonitoredItemsRequest {
            request_header: session.header(),
            subscription_id: self.subscription,
            timestamps_to_return: TimestampsToReturn::Both,
            items_to_create: Some(part.into()),
        };
        match session.call::<CreateMonitoredItemsResponse>(request).await {
            // Some servers refuse the whole request, where others refuse each item.
            Err(Error::Fault(status_code @ StatusCode::BadTooManyMonitoredItems)) => {
                Ok(vec![MonitoredItemCreateResult { status_code, ..Default::default() }; part.len()])
            }
            answer => Ok(answer?.results.unwrap_or_default()),
        }
    }

    pub async fn delete(&mut self, session: &Session, ids: &[u32]) -> Result<(), Error> {
        let subscription_id = self.subscription;
        let delete = |part| async move {
            let monitored_item_ids = Some(<[u32]>::to_vec(part));
            let request =
                DeleteMonitoredItemsRequest { request_header: session.header(), subscription_id, monitored_item_ids };
            Ok(session.call::<DeleteMonitoredItemsResponse>(request).await?.results.unwrap_or_default())
        };
        self.in_doubt = true;
        unless_fault(session.monitor_limit.split(ids, delete).await)?;
        self.in_doubt = false;
        Ok(())
    }
}
