//! Delivery to a real broker.
