//! What deciders ask to have committed.

/// New trigger state for one key, or `None` to forget the key. The bytes are opaque to the queue.
#[derive(Clone, Debug, PartialEq)]
pub struct TriggerChange {
    pub key: String,
    pub state: Option<Vec<u8>>,
}
